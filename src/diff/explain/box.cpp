#include "diff/explain/box.hpp"

#include <numeric>

#include "core/format.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t smallest_tile = 4, largest_tile = 1024;

bool is_flat(const slicing& cut) { return cut.axis == slicing::no_axis && cut.inner == 1; }

std::vector<std::int64_t> chosen_indices(const box::side& side, std::int64_t origin) {
  std::vector<std::int64_t> indices;
  for (std::int64_t i = 0; i < side.cut.length; ++i) {
    if (side.chosen[i]) indices.push_back(origin + i);
  }
  return indices;
}

std::int64_t volume(const box& part, std::int64_t size) {
  for (const box::side& side : part.sides) size = size / side.cut.length * std::ranges::count(side.chosen, true);
  return size;
}

void guess_tile(const std::vector<std::int64_t>& indices, std::int64_t length, const std::string& noun,
                explanation& how) {
  std::int64_t edges = indices.front();
  for (std::size_t i = 1; i < indices.size(); ++i) {
    if (indices[i] != indices[i - 1] + 1) edges = std::gcd(edges, std::gcd(indices[i - 1] + 1, indices[i]));
  }
  const bool reaches_end = indices.back() + 1 == length;
  if (reaches_end && indices.front() + std::ssize(indices) == length) {
    // The tail is what is left after whole tiles, so a tile is at least as long as the tail and divides its start.
    std::vector<std::string> tiles;
    for (std::int64_t tile = smallest_tile; tile <= largest_tile && edges % tile == 0; tile *= 2) {
      if (tile < std::ssize(indices)) continue;
      if (tiles.empty()) how.evidence["tile"] = tile;
      tiles.push_back(std::to_string(tile));
    }
    if (!tiles.empty()) {
      how.guesses.push_back(formatted("{} is a multiple of {}: check the last tile of {}s, its mask and the grid size.",
                                      edges, alternatives(tiles), noun));
      return;
    }
  }
  if (!reaches_end) edges = std::gcd(edges, indices.back() + 1);
  if (edges < 2 * smallest_tile || (edges % 8 != 0 && length % edges != 0)) return;
  how.evidence["tile"] = edges;
  how.guesses.push_back(
      formatted("The edges are multiples of {}: a tile, head or shard may be {} {}s long.", edges, edges, noun));
}

}  // namespace

void add_bounds(const box& part, const decoded_pair& pair, explanation& how) {
  const int rank = pair.shape.size();
  std::vector<std::int64_t> begin(pair.whole.shape.begin(), pair.whole.shape.end()), end(rank, 0);
  // Within a run of the last axis only the ends matter.
  const std::int64_t run = rank == 0 ? 1 : pair.shape[rank - 1];
  for (std::int64_t start = 0; start < pair.size; start += run) {
    std::int64_t first = start, last = start + run - 1;
    while (first <= last && !part.holds(first)) ++first;
    while (first < last && !part.holds(last)) --last;
    if (first > last) continue;
    const dims low = pair.index_of(first), high = pair.index_of(last);
    for (int axis = 0; axis < rank; ++axis) {
      begin[axis] = std::min(begin[axis], low[axis]);
      end[axis] = std::max(end[axis], high[axis] + 1);
    }
  }
  how.evidence["begin"] = begin;
  how.evidence["end"] = end;
}

box enclose(const decoded_pair& pair, const std::function<bool(std::int64_t)>& marked) {
  box along_axes;
  for (const slicing& cut : pair.slicings()) {
    if (cut.axis != slicing::no_axis) along_axes.sides.push_back({cut, std::vector<bool>(cut.length)});
  }
  std::int64_t first = pair.size, last = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (!marked(i)) continue;
    first = std::min(first, i);
    last = i;
    for (box::side& side : along_axes.sides) side.chosen[side.cut.slice_of(i)] = true;
  }
  std::erase_if(along_axes.sides, [](const box::side& side) { return std::ranges::count(side.chosen, false) == 0; });
  if (volume(along_axes, pair.size) <= last + 1 - first + pair.columns / 16) return along_axes;
  std::vector<bool> range(pair.size);
  std::fill(range.begin() + first, range.begin() + last + 1, true);
  return {{{{slicing::no_axis, pair.size, 1}, range}}};
}

std::string describe(const box& part, const decoded_pair& pair, explanation& how) {
  add_bounds(part, pair, how);
  std::vector<const box::side*> sides;
  sides.reserve(part.sides.size());
  for (const box::side& side : part.sides) sides.push_back(&side);
  std::ranges::sort(sides, std::greater(), [](const box::side* side) { return side->cut.inner; });
  std::string text;
  for (const box::side* side : sides) {
    const slicing& cut = side->cut;
    const std::vector<std::int64_t> indices =
        chosen_indices(*side, cut.axis == slicing::no_axis ? pair.first / cut.inner : pair.origin[cut.axis]);
    const std::int64_t length = cut.axis == slicing::no_axis ? pair.whole.size / cut.inner : pair.whole.shape[cut.axis];
    const std::string noun = is_flat(cut) ? "flattened element" : slice_noun(pair, cut);
    text += formatted("{}{}{} {} of {}", text.empty() ? "" : ", in ", noun, indices.size() == 1 ? "" : "s",
                      index_ranges(indices), length);
    if (indices.size() > 1 || indices.back() + 1 == length) guess_tile(indices, length, noun, how);
  }
  return text.empty() ? "the whole tensor" : text;
}

}  // namespace kernelscope::diagnose
