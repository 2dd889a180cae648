#include <bit>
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

/// Levels with one exponent and one first bit of the mantissa. They are too near for `least_step` to lie between them.
struct level_class {
  std::int64_t count = 0;
  double lowest = HUGE_VAL, highest = 0, squares = 0;
};

/// In rising order. It takes far less time than to sort the levels.
std::vector<level_class> classify_levels(const std::vector<double>& levels) {
  constexpr int dropped_bits = 22;
  std::vector<level_class> classes(1 << (31 - dropped_bits));
  for (const double level : levels) {
    level_class& own = classes[std::bit_cast<std::uint32_t>(static_cast<float>(level)) >> dropped_bits];
    own = {own.count + 1, std::min(own.lowest, level), std::max(own.highest, level), own.squares + squared(level)};
  }
  std::erase_if(classes, [](const level_class& each) { return each.count == 0; });
  return classes;
}

/// Divides the slices at the largest step between their sorted levels that leaves only noise below.
division divide_at_step(const std::vector<double>& levels, double noise) {
  const std::vector<level_class> classes = classify_levels(levels);
  double squares = 0, step = least_step, edge = -1;
  std::int64_t right = 0;
  for (std::size_t i = 1; i < classes.size(); ++i) {
    squares += classes[i - 1].squares;
    right += classes[i - 1].count;
    const double below = std::max(classes[i - 1].highest, noise), above = classes[i].lowest;
    if (root_mean(squares, right) > std::max(noise_margin * noise, negligible * above)) continue;
    if (right * least_right_share < std::ssize(levels) || above <= step * below) continue;
    step = above / below;
    edge = above;
  }
  if (edge < 0) return {};
  division result{{}, step};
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
  if (std::ranges::none_of(slices, [](const moments& slice) { return slice.count >= least_slice; })) return {};
  std::vector<double> levels(cut.length);
  std::ranges::transform(slices, levels.begin(), &moments::level);
  division at_step = divide_at_step(levels, pair.noise);
  if (cut.inner == 1 || at_step.step > clear_step) return at_step;
  if (division at_onset = divide_at_onset(levels, pair.noise); at_onset.step > 0) return at_onset;
  if (division fading = divide_at_fading(levels, pair.noise); fading.fades) return fading;
  return at_step;
}

/// A part of a tensor, with the moments of what lies in it and of what does not.
struct wrong_part {
  box where;
  sweep::tally<moments> inside;
  moments elsewhere;
  /// Whether the error fades along an axis.
  bool fades = false;
};

/// Narrows a box along one axis after another, the clearest first. Empty if none divides the error.
std::optional<wrong_part> divide_along_axes(const failed_pair& pair) {
  wrong_part found;
  const box& part = found.where;
  for (const auto* slices = &pair.sums.slices;; slices = &found.inside.slices) {
    division best;
    std::size_t along = 0;
    for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
      const slicing& cut = pair.cuts[i];
      // Flattened rows are a last resort: an axis says more.
      if (cut.axis == slicing::no_axis && (best.step > 0 || !part.sides.empty())) continue;
      const auto is_used = [&](const box::side& side) { return side.cut.axis == cut.axis; };
      const bool has_rows = !part.sides.empty() && part.sides.front().cut.axis == slicing::no_axis;
      if (std::ranges::any_of(part.sides, is_used) || (has_rows && cut.inner > 1)) continue;
      division own = divide(pair, cut, (*slices)[i]);
      if (own.step <= best.step) continue;
      best = std::move(own);
      along = i;
    }
    if (best.step == 0) return part.sides.empty() ? std::nullopt : std::optional(std::move(found));
    for (std::size_t slice = 0; slice < best.wrong.size(); ++slice) {
      if (!best.wrong[slice]) found.elsewhere += (*slices)[along][slice];
    }
    found.where.set({pair.cuts[along], std::move(best.wrong)});
    found.fades = found.fades || best.fades;
    found.inside = pair.sweeper->sum_slices({part}, pair.cuts);
  }
}

/// For tensors of one axis, and for ranges that ignore the axes.
std::optional<wrong_part> around_gross_errors(const failed_pair& pair) {
  const mark is_gross = errors_above(std::max(pair.clearly_wrong(), negligible * pair.error()));
  std::int64_t first = pair.size, last = -1;
  for (const element& each : pair.probes) {
    if (!is_gross.takes_value(each)) continue;
    first = std::min(first, each.flat);
    last = std::max(last, each.flat);
  }
  if (first > last || (pair.size - last + first) * least_right_share < pair.size) return std::nullopt;
  const extent wrong = locate(pair, is_gross);
  const bool is_part = (pair.size - wrong.volume) * least_right_share >= pair.size;
  if (wrong.count < least_slice || wrong.count * 10 < wrong.volume * 7 || !is_part) return std::nullopt;
  return wrong_part{wrong.around, pair.sweeper->sum_slices({wrong.around}, pair.cuts),
                    pair.sweeper->sum_slices({.parts = {wrong.around}}, {}).all};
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
bool is_drift(const failed_pair& pair, const wrong_part& found, const extent& inside) {
  constexpr double slight = 0.15;
  const box& part = found.where;
  if (part.sides.empty() || pair.cuts.size() != 2 || part.sides.back().cut.inner > 1) return false;
  const std::vector<bool>& columns = part.sides.back().chosen;
  const bool has_gaps = std::ranges::count(columns, true) < inside.end.back() - inside.begin.back();
  const bool grows = found.inside.slices[0].front().level() < pair.noise && inside.slices[0].back() > 0;
  return has_gaps && common_edge(columns) == 1 && grows && found.inside.all.level() < slight;
}

}  // namespace

std::optional<explanation> region(const failed_pair& pair) {
  std::optional<wrong_part> found = divide_along_axes(pair);
  if (!found) found = around_gross_errors(pair);
  if (!found) return std::nullopt;
  const auto& [part, there, elsewhere, fades] = *found;
  // A row of choices is right or wrong as a whole. That makes no region unless the wrong ones lie together.
  const extent inside = extent_of(pair, {part});
  const bool has_gaps = inside.last - inside.first >= inside.count;
  if (!is_floating(pair.run_type()) && has_gaps && inside.count > window * pair.width) return std::nullopt;
  if (elsewhere.count == 0 || is_drift(pair, *found, inside)) return std::nullopt;
  const double level = there.all.level();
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
