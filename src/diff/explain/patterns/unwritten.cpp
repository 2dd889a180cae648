#include "core/format.hpp"
#include "core/poison.hpp"
#include "diff/explain/box.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// Fewer zeros than this are stray elements, unless they are much of the tensor.
constexpr std::int64_t least_zeros = 8;

explanation report(const decoded_pair& pair, const box& part, const char* content, std::int64_t count) {
  explanation how{"unwritten"};
  how.measured.push_back(formatted("The run holds {} in {}.", content, describe(part, pair, how)));
  how.evidence["count"] = count;
  if (part.sides.empty()) {
    how.guesses.emplace_back(
        "The kernel did not run, wrote to another buffer or had not finished, or all underflowed.");
  }
  return how;
}

}  // namespace

std::optional<explanation> poisoned(const decoded_pair& pair) {
  const layout &x = pair.part().reference, &y = pair.part().run;
  // In a byte or less the fill is an ordinary value, which some wrong elements take by chance.
  const bool ambiguous = y.bits <= 8;
  if (is_floating(y.type) && !ambiguous && pair.nonfinite_errors == 0) return std::nullopt;
  const std::uint64_t fill = poison_code(y.type);
  const auto filled = [&](std::int64_t i) {
    return y.code_at(i) == fill && !(x.type == y.type && x.code_at(i) == fill) && !pair.part().excluded.holds(i);
  };
  std::int64_t count = 0, gross = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    count += filled(i) ? 1 : 0;
    gross += std::abs(pair.error_at(i)) > 8 * pair.noise ? 1 : 0;
  }
  if (count == 0 || (ambiguous && (count < least_zeros || 2 * count < gross))) return std::nullopt;
  return report(pair, enclose(pair, filled), "a buffer's poison fill", count);
}

std::optional<explanation> unwritten(const decoded_pair& pair) {
  // An activation function turns values near zero into zero, so only those well beyond the noise count.
  const double far = std::min(0.3, 6 * pair.noise);
  const auto lost = [&](std::int64_t i) { return pair.y[i] == 0 && std::abs(pair.error_at(i)) > far; };
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) count += lost(i) ? 1 : 0;
  if (count < std::min(least_zeros, (pair.size + 15) / 16 + (pair.size > 1 ? 1 : 0))) return std::nullopt;

  box part = enclose(pair, lost);
  // Slices that hold only small values are zero too, and would otherwise leave gaps.
  for (box::side& side : part.sides) {
    std::vector<bool> written(side.cut.length);
    const std::vector<bool> found = side.chosen;
    side.chosen.assign(side.cut.length, true);
    for (std::int64_t i = 0; i < pair.size; ++i) {
      if (pair.y[i] != 0 && part.holds(i)) written[side.cut.slice_of(i)] = true;
    }
    const std::int64_t first = std::ranges::find(found, true) - found.begin();
    std::int64_t begin = first;
    while (begin > 0 && !written[begin - 1]) --begin;
    side.chosen = found;
    for (std::int64_t i = begin + 1; i < side.cut.length; ++i)
      side.chosen[i] = found[i] || (side.chosen[i - 1] && !written[i]);
    std::fill(side.chosen.begin() + begin, side.chosen.begin() + first, true);
  }
  std::erase_if(part.sides, [](const box::side& side) { return std::ranges::count(side.chosen, false) == 0; });

  std::int64_t zeros = 0, others = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (part.holds(i)) ++(pair.y[i] == 0 ? zeros : others);
  }
  if (others * 50 > zeros) return std::nullopt;
  return report(pair, part, "only zeros", zeros);
}

}  // namespace kernelscope::diagnose::patterns
