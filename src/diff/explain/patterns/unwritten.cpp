#include "core/poison.hpp"
#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// Fewer zeros than this are stray elements, unless they are much of the tensor.
constexpr std::int64_t least_zeros = 8;
/// Enough for an L in three dimensions, or a short staircase.
constexpr std::int64_t most_boxes = 4;

/// Takes in neighbours that hold only the fill. Where the reference is near it too, they would leave gaps.
box widen(const failed_pair& pair, box part, const element_test& is_written) {
  while (part.first > 0 && !is_written(pair.at(part.first - 1))) --part.first;
  while (part.end < pair.size && !is_written(pair.at(part.end))) ++part.end;
  for (auto [cut, chosen] : std::vector(part.sides)) {
    part.set({cut, {}});
    const auto index = std::ranges::find(pair.cuts, cut.axis, &slicing::axis) - pair.cuts.begin();
    const std::vector<moments> written = locate(pair, is_written, part).slices[index];
    for (std::int64_t i = 1; i < cut.length; ++i) chosen[i] = chosen[i] || (chosen[i - 1] && written[i].count == 0);
    for (std::int64_t i = cut.length - 1; i-- > 0;) chosen[i] = chosen[i] || (chosen[i + 1] && written[i].count == 0);
    part.set({cut, chosen});
  }
  return part;
}

/// The slices of the box around some lost elements that hold only the fill, along the cut where they hold the most.
std::optional<box> unwritten_part(const failed_pair& pair, const extent& lost, const element_test& is_written) {
  // A flat range that holds other values too says nothing of the shape.
  const box around{lost.around.sides};
  const extent written = locate(pair, is_written, around);
  if (written.count == 0 || (around.sides.empty() && locate(pair, is_written, lost.around).count == 0))
    return lost.around;
  std::optional<box> best;
  double most = std::max(least_zeros, lost.count / (2 * most_boxes)) - 1;
  for (std::size_t i = 0; i < pair.cuts.size() && pair.width < pair.size; ++i) {
    std::vector<bool> chosen(pair.cuts[i].length);
    double covered = 0;
    for (std::size_t slice = 0; slice < chosen.size(); ++slice) {
      chosen[slice] = written.slices[i][slice].count == 0 && lost.slices[i][slice].count > 0;
      if (chosen[slice]) covered += lost.slices[i][slice].count;
    }
    if (covered <= most) continue;
    most = covered;
    best.emplace(around).set({pair.cuts[i], chosen});
  }
  return best;
}

/// Describes boxes that hold only the fill, if a few such hold nearly all the lost elements.
std::optional<explanation> in_boxes(const failed_pair& pair, const extent& lost, const element_test& is_lost,
                                    const element_test& is_written, std::string content) {
  // Noise that a ReLU cuts off leaves a few zeros elsewhere.
  constexpr std::int64_t stray_share = 20;
  std::vector<box> parts;
  std::string where;
  const auto is_covered = [&](const element& each) {
    return std::ranges::any_of(parts, [&](const box& part) { return part.holds(each.flat); });
  };
  extent left = lost;
  while (parts.empty() || (std::ssize(parts) < most_boxes && left.count >= least_zeros)) {
    const std::optional<box> part = unwritten_part(pair, left, is_written);
    if (!part) break;
    parts.push_back(widen(pair, *part, is_written));
    where += (where.empty() ? "" : "; and in ") + box_text(pair, parts.back());
    left = locate(pair, [&](const element& each) { return is_lost(each) && !is_covered(each); }, left.around);
  }
  if (left.count * stray_share > lost.count) return std::nullopt;
  const extent all = locate(pair, is_covered, parts.size() == 1 ? parts.front() : box{});
  dims lengths = all.end;
  for (int axis = 0; axis < lengths.size(); ++axis) lengths[axis] -= all.begin[axis];
  if (content == "zeros" && all.count == element_count(lengths)) content = "only zeros";
  explanation how{"unwritten", {formatted("The run holds {} in {}.", content, where)}};
  if (parts.size() == 2 && all.volume > all.count) say(how, "They form no one box, as in an L-shaped edge.");
  how.evidence = {{"count", all.count}, {"begin", all.begin}, {"end", all.end}, {"boxes", std::ssize(parts)}};
  guess_tile(pair, parts, how);
  if (all.count == pair.size) how.guesses = {"The kernel did not run, wrote to another buffer or had not finished."};
  if (pair.nonfinite_errors == 0) add_first(how, pair, all.around);
  return how;
}

explanation scattered_fill(const failed_pair& pair, const extent& lost, const char* content) {
  const std::string text = formatted("The run holds {} at {} where the reference does not, within {}.", content,
                                     counted(lost.count, "element"), box_text(pair, lost.around));
  return {"unwritten", {text}, {}, {{"count", lost.count}, {"begin", lost.begin}, {"end", lost.end}}};
}

}  // namespace

std::optional<explanation> poisoned(const failed_pair& pair) {
  const layout& y = pair.values.run;
  const auto is_written = [&](const element& each) { return y.code_at(each.flat) != poison_code(y.type); };
  const auto is_lost = [&](const element& each) {
    return (each.error != 0 || each.kind == element_kind::nonfinite_error) && !is_written(each);
  };
  if (std::ranges::none_of(pair.worst, is_lost)) return std::nullopt;
  const extent lost = locate(pair, is_lost);
  // In a byte or less the fill is an ordinary value, which some wrong elements take by chance.
  if (lost.count == 0 || (y.bits <= 8 && lost.count < least_zeros)) return std::nullopt;
  const char* const content = "a buffer's poison fill";
  const std::optional<explanation> how = in_boxes(pair, lost, is_lost, is_written, content);
  return how || y.bits <= 8 ? how : scattered_fill(pair, lost, content);
}

std::optional<explanation> unwritten(const failed_pair& pair) {
  // An activation function turns values near zero into zero, so only those well beyond the noise count.
  const double far = pair.all.yy == 0 ? 0 : std::min(0.3, 6 * pair.noise);
  const auto is_lost = [&](const element& each) { return each.y == 0 && std::abs(each.error) > far; };
  const auto is_written = [&](const element& e) { return e.is_ordinary() ? e.y != 0 : pair.run_at(e.flat) != 0; };
  if (std::ranges::none_of(pair.worst, is_lost)) return std::nullopt;
  const extent lost = locate(pair, is_lost);
  if (lost.count < std::min(least_zeros, (pair.size + 15) / 16 + one_if(pair.size > 1))) return std::nullopt;
  if (auto how = in_boxes(pair, lost, is_lost, is_written, "zeros")) return how;
  // Skipped tiles leave zeros side by side. A ReLU or a dropout does so only as often as chance has it.
  const auto [after_zero, zeros] = total(pair, [&](const element& each) {
    return std::tuple{one_if(is_lost(each) && each.flat > 0 && pair.run_at(each.flat - 1) == 0), one_if(each.y == 0)};
  });
  if (after_zero * 6 < lost.count * 5 || zeros * 3 > pair.size * 2) return std::nullopt;
  return scattered_fill(pair, locate(pair, [](const element& each) { return each.y == 0 && each.x != 0; }), "zeros");
}

}  // namespace kernelscope::diagnose::patterns
