#include "diff/layout/shapes.hpp"

#include <algorithm>
#include <numeric>

#include "core/format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Orders of more axes than this are too many to try, unless the lengths pick them.
constexpr int most_free_axes = 4;
constexpr std::size_t most_axis_orders = 48;

/// Whether one shape comes from the other by merging neighbouring axes, or both from a third.
bool is_regular_reshape(const dims& first, const dims& second) {
  const auto borders = [](const dims& shape) {
    std::vector<std::int64_t> products(static_cast<std::size_t>(shape.size()));
    std::partial_sum(shape.begin(), shape.end(), products.begin(), std::multiplies());
    return products;
  };
  const auto a = borders(squeezed(first)), b = borders(squeezed(second));
  return std::ranges::includes(a, b) || std::ranges::includes(b, a);
}

/// Adds the fits that move axes of `base.kept`.
void add_transposed(const shape_fit& base, const dims& target, std::vector<shape_fit>& fits) {
  const dims source = squeezed(base.kept);
  // The side with more axes says what the axes are: [heads, tokens, dim] against [tokens, heads * dim].
  const bool by_source = source.size() >= target.size();
  const dims& finer = by_source ? source : target;
  const dims& coarser = by_source ? target : source;
  std::vector<int> order(static_cast<std::size_t>(finer.size()));
  std::iota(order.begin(), order.end(), 0);
  const std::size_t limit = fits.size() + most_axis_orders;
  while (std::ranges::next_permutation(order).found && fits.size() < limit) {
    dims moved = finer, inverse = finer;
    for (int axis = 0; axis < finer.size(); ++axis) {
      moved[axis] = finer[order[axis]];
      inverse[order[axis]] = axis;
    }
    if (moved != coarser && (base.pads() || finer.size() > most_free_axes || !is_regular_reshape(moved, coarser)))
      continue;
    fits.push_back({base.padded, base.kept, by_source ? source : moved, by_source ? dims(order) : inverse});
  }
}

void add_same_size(const dims& padded, const dims& kept, const dims& target, std::vector<shape_fit>& fits) {
  shape_fit plain{padded, kept};
  plain.irregular = !is_regular_reshape(kept, target);
  if (!plain.irregular || !plain.pads()) fits.push_back(plain);
  if (squeezed(kept) != target) add_transposed(plain, target, fits);
}

/// Adds the fit that trims several axes at once, if the run is at least as long along each.
void add_trimmed(const dims& run, const dims& kept, const dims& target, std::vector<shape_fit>& fits) {
  if (kept.size() > run.size()) return;
  dims aligned;
  int trimmed = 0;
  for (int axis = 0, extra = run.size() - kept.size(); axis < run.size(); ++axis) {
    aligned.push_back(axis < extra ? 1 : kept[axis - extra]);
    if (aligned[axis] > run[axis]) return;
    trimmed += aligned[axis] < run[axis] ? 1 : 0;
  }
  const bool known = std::ranges::any_of(fits, [&](const shape_fit& fit) { return fit.kept == aligned; });
  if (trimmed > 1 && !known) add_same_size(run, aligned, target, fits);
}

}  // namespace

dims squeezed(const dims& shape) {
  dims result;
  for (const std::int64_t length : shape) {
    if (length != 1) result.push_back(length);
  }
  return result;
}

std::vector<shape_fit> shape_fits(const dims& run, const dims& reference) {
  const dims source = squeezed(run), target = squeezed(reference);
  if (source == target) return {{run, run}};
  const std::int64_t size = element_count(run), wanted = element_count(reference);
  std::vector<shape_fit> fits;
  if (size == wanted && wanted > 0) add_same_size(run, run, target, fits);
  if (size <= wanted || wanted == 0) return fits;
  for (int axis = 0; axis < source.size(); ++axis) {
    const std::int64_t others = size / source[axis];
    if (wanted % others != 0) continue;
    dims kept = source;
    kept[axis] = wanted / others;
    // One token in a padded batch is usual. One channel of several is the real part of a complex number, or a mistake.
    if (kept[axis] == 1 && axis == source.size() - 1) continue;
    add_same_size(source, kept, target, fits);
  }
  add_trimmed(source, target, target, fits);
  if (target.size() == 2) add_trimmed(source, {target[1], target[0]}, target, fits);
  if (target.size() > 2) {
    // Engines flatten batch and sequence into one axis of tokens.
    dims flattened{target[0] * target[1]};
    for (int axis = 2; axis < target.size(); ++axis) flattened.push_back(target[axis]);
    add_trimmed(source, flattened, target, fits);
  }
  if (run.size() == reference.size() && source.size() == run.size()) add_trimmed(source, reference, target, fits);
  return fits;
}

lazy_tensor shape_fit::apply(const lazy_tensor& run, const dims& target) const {
  lazy_tensor result = run.reshaped(padded);
  for (int axis = 0; axis < kept.size(); ++axis) result = result.sliced(axis, 0, kept[axis]);
  if (transposes()) result = result.reshaped(regrouped).permuted(order);
  return channels.undo(result.reshaped(target));
}

std::string shape_fit::describe(const dims& run, const dims& target) const {
  if (run == target) return {};
  std::string padding = formatted("padding ignored: {} of {}", to_string(kept), to_string(padded));
  if (pads() && squeezed(kept) == squeezed(target) && !transposes()) return padding;
  const std::string start = pads() ? padding + ", " : to_string(run) + ' ';
  if (!transposes()) return formatted("{}reshaped to {}", start, to_string(target));
  if (order.size() == 2) return formatted("{}transposed to {}", start, to_string(target));
  return formatted("{}with the axes of {} in the order {}", start, to_string(regrouped), to_string(order));
}

}  // namespace kernelscope::diagnose::match
