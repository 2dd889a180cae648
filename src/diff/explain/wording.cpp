#include "diff/explain/wording.hpp"

#include <numeric>

#include "diff/explain/sweep.hpp"
#include "kernelscope/scalar.hpp"

namespace kernelscope::diagnose {

std::string slice_noun(const failed_pair& pair, const slicing& cut) {
  if (cut.axis == slicing::no_axis) return "flattened row";
  for (const tensor_view& side : {pair.run.view, pair.reference.view}) {
    if (!side.axis_name(cut.axis).empty()) return formatted("\"{}\" position", side.axis_name(cut.axis));
  }
  const int last = pair.shape.size() - 1;
  if (cut.axis == last) return last == 0 ? "element" : "column";
  return cut.axis == last - 1 ? "row" : formatted("axis-{} position", cut.axis);
}

std::string index_ranges(const std::vector<std::int64_t>& indices) {
  constexpr int most_ranges = 6;
  std::string text;
  int ranges = 0;
  for (std::size_t begin = 0, end = 1; begin < indices.size(); begin = end++) {
    while (end < indices.size() && indices[end] == indices[end - 1] + 1) ++end;
    if (ranges++ == most_ranges) return text + formatted(" and {} more", indices.size() - begin);
    text += formatted("{}{}", begin == 0 ? "" : ", ", indices[begin]);
    if (end - begin > 1) text += formatted("..{}", indices[end - 1]);
  }
  return text;
}

std::string alternatives(const std::vector<std::string>& words) {
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 == words.size() ? " or " : ", ";
    text += words[i];
  }
  return text;
}

std::string element_text(const failed_pair& pair, const element& each) {
  return formatted("{}: reference {}, run {}", to_string(unravel(each.flat, pair.shape)),
                   to_string(scalar{pair.reference.view.type(), each.reference_code}),
                   to_string(scalar{pair.run_type(), each.run_code}));
}

std::string box_text(const failed_pair& pair, const box& part) {
  std::string text;
  for (const auto& [cut, chosen] : part.sides) {
    const std::vector<std::int64_t> indices = indices_of(chosen);
    text += formatted(", in {}{} {} of {}", slice_noun(pair, cut), indices.size() == 1 ? "" : "s",
                      index_ranges(indices), cut.length);
  }
  if (part.first > 0 || part.end < pair.size)
    text += formatted(", in flattened elements {}..{} of {}", part.first, std::min(part.end, pair.size) - 1, pair.size);
  return text.empty() ? "the whole tensor" : text.substr(std::size(", in"));
}

std::vector<std::int64_t> indices_of(const std::vector<bool>& chosen) {
  std::vector<std::int64_t> indices;
  for (std::int64_t i = 0; i < std::ssize(chosen); ++i) {
    if (chosen[i]) indices.push_back(i);
  }
  return indices;
}

void add_position(explanation& how, const std::string& key, const failed_pair& pair, std::int64_t flat) {
  const dims index = unravel(flat, pair.shape);
  how.evidence[key] = std::vector<std::int64_t>(index.begin(), index.end());
}

void add_first(explanation& how, const failed_pair& pair, box within) {
  const mark bad = errors_above(std::min(pair.clearly_wrong(), 0.99 * std::abs(pair.worst.front().error)));
  // Nothing after a bad probe needs to be read.
  for (const element& each : pair.probes) {
    if (bad.takes_value(each) && within.holds(each.flat)) within.end = each.flat + 1;
  }
  const sweep::marked found = find_ends(pair, bad, {std::move(within)});
  if (found.counts.all == 0) return;
  add_position(how, "first", pair, found.first);
  say(how, "The first bad element is {}.", element_text(pair, pair.at(found.first)));
}

void add_residual(explanation& how, const failed_pair& pair, double residual) {
  how.evidence["residual"] = residual;
  if (residual > 3 * pair.noise) say(how, "That leaves an error of {:.2g}.", residual);
}

std::int64_t common_edge(const std::vector<bool>& chosen) {
  std::int64_t divisor = 0;
  for (std::int64_t i = 1; i < std::ssize(chosen); ++i) {
    if (chosen[i] != chosen[i - 1]) divisor = std::gcd(divisor, i);
  }
  return divisor;
}

void guess_tile(const failed_pair& pair, const std::vector<box>& parts, explanation& how) {
  // An edge is a multiple of a small number too often by chance.
  constexpr std::int64_t smallest_tail = 4, smallest_tile = 8, least_telling = 16, largest_tile = 1024;
  std::map<std::string, std::int64_t> edges;
  for (const box& part : parts) {
    for (const auto& [cut, chosen] : part.sides) {
      const std::string noun = slice_noun(pair, cut);
      const std::int64_t edge = common_edge(chosen), tail = std::ranges::count(chosen, true);
      // A tail is what whole tiles leave: a tile is at least as long, and divides its start. A staircase has none.
      const bool is_tail = chosen.back() && edge + tail == cut.length && (parts.size() == 1 || part.sides.size() == 1);
      std::vector<std::string> tiles;
      for (std::int64_t tile = smallest_tail; is_tail && tile <= largest_tile && edge % tile == 0; tile *= 2) {
        if (tile < tail) continue;
        how.evidence.emplace("tile", tile);
        tiles.push_back(std::to_string(tile));
      }
      if (!tiles.empty()) {
        guess(how, "{} is a multiple of {}: check the last tile of {}s, its mask and the grid size.", edge,
              alternatives(tiles), noun);
        continue;
      }
      // Heads and shards divide their axis. Other tiles are powers of two.
      edges[noun] = std::gcd(edges[noun], cut.length % edge == 0 ? edge : std::gcd(edge, largest_tile));
    }
  }
  for (const auto& [noun, edge] : edges) {
    if (edge >= smallest_tile) how.evidence.emplace("tile", edge);
    if (edge < least_telling) continue;
    guess(how, "The edges are multiples of {0}: a tile, head or shard may be {0} {1}s long.", edge, noun);
  }
}

}  // namespace kernelscope::diagnose
