#include "core/format.hpp"
#include "diff/explain/box.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// A slice needs this many elements for its level to mean anything.
constexpr std::int64_t least_slice = 4;
/// The step in level that makes an edge.
constexpr double least_step = 1.6;

struct division {
  box::side side;
  double step = 0;
};

/// Divides the slices, within a box, at the largest step between their levels of error that leaves only noise below.
std::optional<division> divide(const decoded_pair& pair, const box& within, const slicing& cut) {
  std::vector<double> levels(cut.length), counts(cut.length);
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (!within.holds(i)) continue;
    levels[cut.slice_of(i)] += std::pow(pair.error_at(i), 2);
    ++counts[cut.slice_of(i)];
  }
  if (std::ranges::max(counts) < least_slice) return std::nullopt;
  for (std::int64_t slice = 0; slice < cut.length; ++slice)
    levels[slice] = std::sqrt(levels[slice] / std::max(counts[slice], 1.0));
  std::vector<double> sorted = levels;
  std::ranges::sort(sorted);
  double squares = 0, step = least_step, edge = -1;
  for (std::int64_t good = 1; good < cut.length; ++good) {
    squares += sorted[good - 1] * sorted[good - 1];
    const double below = std::max(sorted[good - 1], pair.noise), rest = std::sqrt(squares / static_cast<double>(good));
    const bool rest_is_noise = rest < 2.5 * pair.noise || rest < 0.02 * sorted[good];
    // One good slice among many is an operation's edge case, such as the first token's attention, and no region.
    if (good * 8 < cut.length || !rest_is_noise || sorted[good] <= step * below) continue;
    step = sorted[good] / below;
    edge = sorted[good];
  }
  if (edge < 0) return std::nullopt;
  division result{{cut, std::vector<bool>(cut.length)}, step};
  for (std::int64_t slice = 0; slice < cut.length; ++slice) result.side.chosen[slice] = levels[slice] >= edge;
  return result;
}

box divide_along_axes(const decoded_pair& pair) {
  box part;
  std::vector<slicing> cuts = pair.slicings();
  while (true) {
    std::optional<division> best;
    for (const slicing& cut : cuts) {
      // Flattened rows are a last resort: an axis says more.
      if (cut.axis == slicing::no_axis && (best || !part.sides.empty())) continue;
      const std::optional<division> found = divide(pair, part, cut);
      if (found && (!best || found->step > best->step)) best = found;
    }
    if (!best) return part;
    const slicing used = best->side.cut;
    part.sides.push_back(best->side);
    std::erase_if(cuts, [&](const slicing& cut) {
      return cut.axis == used.axis || (used.axis == slicing::no_axis && cut.inner >= used.inner);
    });
  }
}

/// For tensors of one axis, and for ranges that ignore the axes.
std::optional<box> enclose_gross_errors(const decoded_pair& pair) {
  const auto gross = [&](std::int64_t i) {
    return std::abs(pair.error_at(i)) > std::max(8 * pair.noise, 0.02 * pair.error);
  };
  std::int64_t count = 0, first = pair.size, last = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (!gross(i)) continue;
    ++count;
    first = std::min(first, i);
    last = i;
  }
  const std::int64_t length = last + 1 - first;
  if (count < least_slice || count * 10 < length * 7 || length * 8 > pair.size * 7) return std::nullopt;
  return enclose(pair, [&](std::int64_t i) { return i >= first && i <= last; });
}

}  // namespace

std::optional<explanation> region(const decoded_pair& pair) {
  box part = divide_along_axes(pair);
  if (part.sides.empty()) part = enclose_gross_errors(pair).value_or(part);
  if (part.sides.empty()) return std::nullopt;
  double squares[2] = {}, counts[2] = {};
  for (std::int64_t i = 0; i < pair.size; ++i) {
    const bool inside = part.holds(i);
    squares[inside] += std::pow(pair.error_at(i), 2);
    ++counts[inside];
  }
  explanation how{"region"};
  const std::string where = describe(part, pair, how);
  how.measured.push_back(formatted("The error lies in {}: {:.2g} there, and {:.2g} elsewhere.", where,
                                   std::sqrt(squares[1] / counts[1]), std::sqrt(squares[0] / counts[0])));
  return how;
}

}  // namespace kernelscope::diagnose::patterns
