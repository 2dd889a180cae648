#include <numeric>

#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// A slice needs so many elements for its level to mean anything, and an onset so many slices on either side.
constexpr std::int64_t least_slice = 4, window = 8;
/// One right slice among many is an operation's edge case, such as the first token's attention, and no region.
constexpr std::int64_t least_right_share = 8;
/// The right slices' error is at most this many times the noise, or this share of the wrong ones'.
constexpr double noise_margin = 2.5, negligible = 0.02;
/// The step in level that makes an edge, and one that leaves no doubt which slices are wrong.
constexpr double least_step = 1.6, clear_step = 8;

struct division {
  std::vector<bool> wrong;
  double step = 0;
  bool fades = false;
};

/// Divides the slices at the largest step between their sorted levels that leaves only noise below.
division divide_at_step(const std::vector<double>& levels, double noise) {
  std::vector<double> sorted = levels;
  std::ranges::sort(sorted);
  double squares = 0, step = least_step, edge = -1;
  for (std::int64_t right = 1; right < std::ssize(levels); ++right) {
    squares += squared(sorted[right - 1]);
    const double below = std::max(sorted[right - 1], noise);
    if (root_mean(squares, right) > std::max(noise_margin * noise, negligible * sorted[right])) continue;
    if (right * least_right_share < std::ssize(levels) || sorted[right] <= step * below) continue;
    step = sorted[right] / below;
    edge = sorted[right];
  }
  division result{{}, edge < 0 ? 0 : step};
  for (const double level : levels) result.wrong.push_back(level >= edge);
  return result;
}

double level_of(const std::vector<double>& levels, std::int64_t begin, std::int64_t end) {
  return root_mean(std::inner_product(&levels[begin], levels.data() + end, &levels[begin], 0.0), end - begin);
}

/// Finds a slice before which all is noise, and from which on the slices are wrong, however unevenly.
division divide_at_onset(const std::vector<double>& levels, double noise) {
  const std::int64_t length = std::ssize(levels);
  double squares = 0;
  for (std::int64_t at = 1; at + window <= length; ++at) {
    squares += squared(levels[at - 1]);
    const double before = std::max(root_mean(squares, at), noise / 2), edge = least_step * before;
    const auto is_mostly_wrong = [&](std::int64_t begin, std::int64_t end) {
      return 2 * std::count_if(&levels[begin], levels.data() + end, [&](double x) { return x > edge; }) > end - begin;
    };
    if (at < window || at * least_right_share < length || levels[at] < edge || !is_mostly_wrong(at, at + window))
      continue;
    if (level_of(levels, at, at + window) < least_step * edge) continue;
    if (before > noise_margin * noise || !is_mostly_wrong(at, length)) break;
    division result{std::vector<bool>(at), level_of(levels, at, length) / before};
    result.wrong.resize(length, true);
    return result;
  }
  return {};
}

/// Finds an error that dies away, as a state that is forgotten does. That of a mask which is off by one falls by less,
/// and is gone at the last slice.
division divide_at_fading(const std::vector<double>& levels, double noise) {
  constexpr double least_fall = 15, visible = 3;
  const std::int64_t length = std::ssize(levels), part = length / least_right_share;
  if (length < 2 * window) return {};
  const double early = level_of(levels, 0, part), late = std::max(level_of(levels, length - part, length), noise);
  if (early < least_fall * late || late > visible * std::max(levels.back(), noise)) return {};
  std::int64_t end = length - part;
  while (levels[end - 1] < visible * late) --end;
  division result{std::vector<bool>(end, true), early / late, early > visible * level_of(levels, end / 2, end)};
  result.wrong.resize(length);
  return result;
}

division divide(const failed_pair& pair, const slicing& cut, const std::vector<moments>& slices) {
  if (std::ranges::max(slices, {}, &moments::count).count < least_slice) return {};
  std::vector<double> levels(cut.length);
  std::ranges::transform(slices, levels.begin(), &moments::level);
  division at_step = divide_at_step(levels, pair.noise);
  if (cut.inner == 1 || at_step.step > clear_step) return at_step;
  if (division at_onset = divide_at_onset(levels, pair.noise); at_onset.step > 0) return at_onset;
  if (division fading = divide_at_fading(levels, pair.noise); fading.fades) return fading;
  return at_step;
}

/// Narrows a box along one axis after another, the clearest first. Says too whether the error fades along one.
std::pair<box, bool> divide_along_axes(const failed_pair& pair) {
  box part;
  bool fades = false;
  for (auto slices = pair.slices;; slices = locate(pair, &element::is_ordinary, part).slices) {
    division best;
    slicing along;
    for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
      const slicing& cut = pair.cuts[i];
      // Flattened rows are a last resort: an axis says more.
      if (cut.axis == slicing::no_axis && (best.step > 0 || !part.sides.empty())) continue;
      const auto is_used = [&](const box::side& side) { return side.cut.axis == cut.axis; };
      const bool has_rows = !part.sides.empty() && part.sides.front().cut.axis == slicing::no_axis;
      if (std::ranges::any_of(part.sides, is_used) || (has_rows && cut.inner > 1)) continue;
      if (division found = divide(pair, cut, slices[i]); found.step > best.step)
        std::tie(best, along) = std::tie(found, cut);
    }
    if (best.step == 0) return {part, fades};
    part.set({along, best.wrong});
    fades = fades || best.fades;
  }
}

/// Wrong columns that are whole groups of one size may be heads, and so may the slices of a middle axis.
void note_heads(const failed_pair& pair, const box::side& side, explanation& how) {
  constexpr std::int64_t shortest_head = 16, longest_head = 256, most_heads = 128;
  const bool in_columns = side.cut.inner == 1;
  const std::int64_t group = in_columns ? std::gcd(common_edge(side.chosen), side.cut.length) : 1;
  const std::int64_t head = in_columns ? group : pair.width, count = side.cut.length / group;
  if (!in_columns && (pair.cuts.size() <= 2 || side.cut.axis <= 0)) return;
  if (head < shortest_head || head > longest_head || count > most_heads) return;
  std::vector<bool> heads(count);
  for (std::int64_t i = 0; i < count; ++i) heads[i] = side.chosen[i * group];
  how.evidence.insert({{"heads", indices_of(heads)}, {"head", head}});
  if (how.evidence.contains("tile") && indices_of(heads).front() == count - 1) return;
  how.guesses = {formatted("If those are heads of {}, only {} of {} are wrong: check how heads are indexed.", head,
                           index_ranges(indices_of(heads)), count)};
}

/// Rows that are wrong from one place on, and are no short tail of garbage, were computed from the wrong context.
void note_onset(const box::side& side, double level, explanation& how) {
  constexpr double garbage = 0.4;
  const std::int64_t rows = std::ranges::count(side.chosen, true), onset = indices_of(side.chosen).front();
  if (side.cut.inner == 1 || onset + rows != side.cut.length || std::min(onset, rows) < window) return;
  how.evidence["onset"] = onset;
  if (level > garbage && rows <= onset) return;
  how.guesses = {formatted("If those are tokens: check a window or a chunk of {}, and what crosses its edge.", onset)};
}

/// Whether scattered columns are slightly wrong in all but the first rows, as some frequencies of a rotary table are.
bool is_drift(const failed_pair& pair, const box& part, const extent& inside) {
  constexpr double slight = 0.15;
  if (part.sides.empty() || pair.cuts.size() != 2 || part.sides.back().cut.inner > 1) return false;
  const std::vector<bool>& columns = part.sides.back().chosen;
  const bool has_gaps = std::ranges::count(columns, true) < inside.end.back() - inside.begin.back();
  const bool grows = inside.slices[0].front().level() < pair.noise && inside.slices[0].back().count > 0;
  return has_gaps && common_edge(columns) == 1 && grows && inside.all.level() < slight;
}

}  // namespace

std::optional<explanation> region(const failed_pair& pair) {
  auto [part, fades] = divide_along_axes(pair);
  if (part.sides.empty()) {
    // For tensors of one axis, and for ranges that ignore the axes.
    const double gross = std::max(pair.clearly_wrong(), negligible * pair.error());
    const auto is_gross = [&](const element& each) { return std::abs(each.error) > gross; };
    const auto [first, last] = sum_over(pair.probes, [&](const element& e) { return span_if(is_gross(e), e.flat); });
    if (first > last || (pair.size - last + first) * least_right_share < pair.size) return std::nullopt;
    const extent wrong = locate(pair, is_gross);
    const bool is_part = (pair.size - wrong.volume) * least_right_share >= pair.size;
    if (wrong.count < least_slice || wrong.count * 10 < wrong.volume * 7 || !is_part) return std::nullopt;
    part = wrong.around;
  }
  // A row of choices is right or wrong as a whole. That makes no region unless the wrong ones lie together.
  const extent inside = locate(pair, [](const element&) { return true; }, part);
  const bool has_gaps = inside.places.highest - inside.places.lowest >= inside.count;
  if (!is_floating(pair.run.type()) && has_gaps && inside.count > window * pair.width) return std::nullopt;
  const auto [there, elsewhere] = total(pair, [&where = part](const element& each) {
    const moments own = each.is_ordinary() ? moments::of(each) : moments{};
    return where.holds(each.flat) ? std::tuple{own, moments{}} : std::tuple{moments{}, own};
  });
  if (elsewhere.count == 0 || is_drift(pair, part, inside)) return std::nullopt;
  const double level = there.level();
  explanation how{"region", {}, {}, {{"begin", inside.begin}, {"end", inside.end}}};
  say(how, "The error lies in {}: {:.2g} there, and {:.2g} elsewhere.", box_text(pair, part), level, elsewhere.level());
  if (fades) {
    say(how, "It is largest at the start, and fades.");
    how.evidence["trend"] = "fades";
    how.guesses = {"If those are tokens: a state or a cache was not reset, and is slowly forgotten."};
  } else {
    guess_tile(pair, {part}, how);
    if (part.sides.size() == 1) note_heads(pair, part.sides.front(), how);
    for (const box::side& side : part.sides) note_onset(side, level, how);
  }
  add_first(how, pair, part);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
