#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// Fewer zeros than this are stray elements, unless they are much of the tensor.
constexpr std::int64_t least_zeros = 8;
/// Enough for an L in three dimensions, or a short staircase.
constexpr std::int64_t most_boxes = selection::most_parts;

/// Neighbours are mostly written, so the search for them starts near, and then reaches this many times further.
constexpr std::int64_t reach_growth = 16;

void widen_range(const failed_pair& pair, const mark& is_written, box& part) {
  for (std::int64_t reach = reach_growth; part.first > 0; reach *= reach_growth) {
    const box before{{}, std::max<std::int64_t>(part.first - reach, 0), part.first};
    const sweep::marked written = find_ends(pair, is_written, {before});
    part.first = std::max(before.first, written.last + 1);
    if (written.counts.all > 0) break;
  }
  for (std::int64_t reach = reach_growth; part.end < pair.size; reach *= reach_growth) {
    const box after{{}, part.end, std::min(part.end + reach, pair.size)};
    const sweep::marked written = find_ends(pair, is_written, {after});
    part.end = std::min(after.end, written.first);
    if (written.counts.all > 0) break;
  }
}

enum class slice_state : std::uint8_t { unknown, asked, chosen, written };

/// Turns up to `reach` slices on either side of each chosen run from one state to another. It returns how many.
std::int64_t spread(std::vector<slice_state>& states, std::int64_t reach, slice_state from, slice_state to) {
  std::int64_t turned = 0;
  const auto walk = [&](const auto& begin, const auto& end) {
    std::int64_t left = 0;
    for (slice_state& state : std::ranges::subrange(begin, end)) {
      if (state == from && left-- > 0) {
        state = to;
        ++turned;
      } else {
        left = state == slice_state::chosen ? reach : 0;
      }
    }
  };
  walk(states.begin(), states.end());
  walk(states.rbegin(), states.rend());
  return turned;
}

std::vector<bool> slices_that_are(const std::vector<slice_state>& states, slice_state wanted) {
  std::vector<bool> flags(states.size());
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i] == wanted) flags[i] = true;
  }
  return flags;
}

box::side widen_side(const failed_pair& pair, const mark& is_written, box part, const box::side& side) {
  std::vector<slice_state> states(side.cut.length, slice_state::unknown);
  for (const std::int64_t slice : indices_of(side.chosen)) states[slice] = slice_state::chosen;
  for (std::int64_t reach = 1; spread(states, reach, slice_state::unknown, slice_state::asked) > 0;
       reach *= reach_growth) {
    part.set({side.cut, slices_that_are(states, slice_state::asked)});
    const indices written = count_in_slices(pair, is_written, side.cut, {part});
    for (std::int64_t i = 0; i < side.cut.length; ++i) {
      if (written[i] > 0) states[i] = slice_state::written;
    }
    if (spread(states, side.cut.length, slice_state::asked, slice_state::chosen) == 0) break;
    std::ranges::replace(states, slice_state::asked, slice_state::unknown);
  }
  return {side.cut, slices_that_are(states, slice_state::chosen)};
}

/// Takes in neighbours that hold only the fill. Where the reference is near it too, they would leave gaps.
box widen(const failed_pair& pair, box part, const mark& is_written) {
  widen_range(pair, is_written, part);
  for (const box::side& side : std::vector(part.sides)) part.set(widen_side(pair, is_written, part, side));
  return part;
}

/// The slices of the box around some lost elements that hold only the fill, along the cut where they hold the most.
std::optional<box> unwritten_part(const failed_pair& pair, const extent& lost, const mark& is_written) {
  // A flat range that holds other values too says nothing of the shape.
  const box around{lost.around.sides};
  const extent written = locate(pair, is_written, {around});
  std::optional<box> best;
  std::int64_t most = std::max(least_zeros, lost.count / (2 * most_boxes)) - 1;
  for (std::size_t i = 0; i < pair.cuts.size() && pair.width < pair.size; ++i) {
    std::vector<bool> chosen(pair.cuts[i].length);
    std::int64_t covered = 0;
    for (std::size_t slice = 0; slice < chosen.size(); ++slice) {
      chosen[slice] = written.slices[i][slice] == 0 && lost.slices[i][slice] > 0;
      if (chosen[slice]) covered += lost.slices[i][slice];
    }
    if (covered <= most) continue;
    most = covered;
    best.emplace(around).set({pair.cuts[i], chosen});
  }
  return best;
}

/// Describes boxes that hold only the fill, if a few such hold nearly all the lost elements.
std::optional<explanation> in_boxes(const failed_pair& pair, const extent& lost, const mark& is_lost,
                                    const mark& is_written, std::string content) {
  // Noise that a ReLU cuts off leaves a few zeros elsewhere.
  constexpr std::int64_t stray_share = 20;
  std::vector<box> parts;
  std::string where;
  extent left = lost;
  while (parts.empty() || (std::ssize(parts) < most_boxes && left.count >= least_zeros)) {
    const bool is_filled = left.count == left.volume || find_ends(pair, is_written, {left.around}).counts.all == 0;
    const std::optional<box> part = is_filled ? left.around : unwritten_part(pair, left, is_written);
    if (!part) break;
    parts.push_back(widen(pair, *part, is_written));
    where += (where.empty() ? "" : "; and in ") + box_text(pair, parts.back());
    left = is_filled ? extent{} : locate(pair, is_lost, {left.around, parts});
  }
  if (left.count * stray_share > lost.count) return std::nullopt;
  const extent all = extent_of(pair, parts);
  dims lengths = all.end;
  for (int axis = 0; axis < lengths.size(); ++axis) lengths[axis] -= all.begin[axis];
  if (content == "zeros" && all.count == element_count(lengths)) content = "only zeros";
  explanation how{"unwritten", {formatted("The run holds {} in {}.", content, where)}};
  if (parts.size() == 2 && all.volume > all.count) say(how, "They form no one box, as in an L-shaped edge.");
  how.evidence = {{"count", all.count}, {"begin", all.begin}, {"end", all.end}, {"boxes", std::ssize(parts)}};
  guess_tile(pair, parts, how);
  if (all.count == pair.size) how.guesses = {"The kernel did not run, wrote to another buffer or had not finished."};
  if (!pair.has_broken()) add_first(how, pair, all.around);
  return how;
}

explanation scattered_fill(const failed_pair& pair, const extent& lost, const char* content) {
  const std::string text = formatted("The run holds {} at {} where the reference does not, within {}.", content,
                                     counted(lost.count, "element"), box_text(pair, lost.around));
  return {"unwritten", {text}, {}, {{"count", lost.count}, {"begin", lost.begin}, {"end", lost.end}}};
}

bool marks_any_worst(const failed_pair& pair, const mark& wanted) {
  return std::ranges::any_of(pair.worst, [&](const element& each) { return wanted.takes(each, pair.run_type()); });
}

}  // namespace

std::optional<explanation> poisoned(const failed_pair& pair) {
  const mark is_lost = errors_above(0, mark::poison), is_written{.run = mark::no_poison};
  if (!marks_any_worst(pair, is_lost)) return std::nullopt;
  const bool is_narrow = info(pair.run_type()).bits <= 8;
  const extent lost = locate(pair, is_lost);
  // In a byte or less the fill is an ordinary value, which some wrong elements take by chance.
  if (lost.count == 0 || (is_narrow && lost.count < least_zeros)) return std::nullopt;
  const char* const content = "a buffer's poison fill";
  const std::optional<explanation> how = in_boxes(pair, lost, is_lost, is_written, content);
  return how || is_narrow ? how : scattered_fill(pair, lost, content);
}

std::optional<explanation> unwritten(const failed_pair& pair) {
  // An activation function turns values near zero into zero, so only those well beyond the noise count.
  const bool is_all_zero = pair.values.run_lowest >= 0 && pair.values.run_highest <= 0;
  const double far = is_all_zero ? 0 : std::min(0.3, 6 * pair.noise);
  const mark is_lost = errors_above(far, mark::zero), is_written{.run = mark::nonzero};
  if (!marks_any_worst(pair, is_lost)) return std::nullopt;
  const extent lost = locate(pair, is_lost);
  if (lost.count < std::min(least_zeros, (pair.size + 15) / 16 + (pair.size > 1 ? 1 : 0))) return std::nullopt;
  if (auto how = in_boxes(pair, lost, is_lost, is_written, "zeros")) return how;
  // Skipped tiles leave zeros side by side. A ReLU or a dropout does so only as often as chance has it.
  const sweep::zero_run_term::result counts = pair.sweeper->total(sweep::zero_run_term{is_lost.above});
  const auto after_zero = static_cast<std::int64_t>(counts.sums[0]), zeros = static_cast<std::int64_t>(counts.sums[1]);
  if (after_zero * 6 < lost.count * 5 || zeros * 3 > pair.size * 2) return std::nullopt;
  return scattered_fill(pair, locate(pair, {.run = mark::zero_for_nonzero}), "zeros");
}

}  // namespace kernelscope::diagnose::patterns
