#include <numeric>

#include "diff/explain/patterns/patterns.hpp"

// Elements that are all there, laid out with their axes in another order.

namespace kernelscope::diagnose::patterns {
namespace {

/// Either tensor, taken as `shape` and with its axes in `order`, may be the other.
struct axis_order {
  bool is_swap;
  indices shape, order;

  indices moved_shape() const {
    indices moved;
    for (const std::int64_t axis : order) moved.push_back(shape[axis]);
    return moved;
  }

  /// With `inverse`, the reference holds the run.
  sweep::element_move move(bool inverse) const {
    indices undone(order.size());
    for (std::size_t i = 0; i < order.size(); ++i) undone[order[i]] = static_cast<std::int64_t>(i);
    const dims from = inverse ? moved_shape() : shape, axes = inverse ? undone : order,
               strides = row_major_strides(from);
    sweep::element_move result{.is = sweep::element_move::rule::axes, .rank = axes.size()};
    for (int i = 0; i < axes.size(); ++i) {
      result.shape[i] = from[axes[i]];
      result.strides[i] = strides[axes[i]];
    }
    return result;
  }
};

/// The likeliest first.
std::vector<axis_order> axis_orders_of(const failed_pair& pair) {
  // Every order of up to `most_axes` is tried.
  constexpr std::int64_t most_axes = 5, shortest_head = 4, longest_head = 512;
  indices shape(pair.shape.begin(), pair.shape.end());
  std::erase(shape, 1);
  const std::int64_t rank = std::ssize(shape);
  indices plain(rank);
  std::iota(plain.begin(), plain.end(), 0);
  std::vector<axis_order> orders;
  for (std::int64_t start = rank - 2; start >= 0; --start) {
    for (std::int64_t split = start + 1; split < rank; ++split) {
      indices order = plain;
      std::rotate(order.begin() + start, order.begin() + split, order.end());
      orders.push_back({true, shape, order});
    }
  }
  for (indices order = plain; rank <= most_axes && std::ranges::next_permutation(order).found;) {
    orders.push_back({false, shape, order});
  }
  if (rank < 2 || rank == max_rank) return orders;
  // The last axis may be heads and their elements, and the heads may have moved in front of the axis before it.
  std::swap(plain[rank - 2], plain[rank - 1]);
  plain.push_back(rank);
  shape.push_back(0);
  for (std::int64_t head = shortest_head; head < pair.width && head <= longest_head; ++head) {
    if (pair.width % head != 0) continue;
    shape[rank - 1] = pair.width / head;
    shape[rank] = head;
    orders.push_back({false, shape, plain});
  }
  return orders;
}

}  // namespace

std::optional<explanation> axes_reordered(const failed_pair& pair) {
  const std::vector<axis_order> orders = axis_orders_of(pair);
  std::vector<sweep::element_move> moves;
  for (const axis_order& each : orders) moves.insert(moves.end(), {each.move(false), each.move(true)});
  const std::optional<fitting_move> found = first_fitting_move(pair, moves);
  if (!found) return std::nullopt;

  const axis_order& fit = orders[found->index / 2];
  const bool inverse = found->index % 2 == 1;
  const char *holder = inverse ? "reference" : "run", *held = inverse ? "run" : "reference";
  explanation how{fit.is_swap ? "transposed" : "permuted"};
  how.evidence = {{"shape", fit.shape}, {"permutation", fit.order}, {"of", held}};
  say(how, "The {} holds the {}, taken as {}, with its axes in the order {}: that is, as {}.", holder, held,
      to_string(dims(fit.shape)), to_string(dims(fit.order)), to_string(dims(fit.moved_shape())));
  how.guesses = {fit.is_swap
                     ? "Row-major meets column-major: check the strides, a leading dimension or a transpose flag."
                     : "A transpose is missing or extra before a reshape, as between tokens and heads."};
  add_residual(how, pair, found->residual);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
