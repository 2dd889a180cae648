#include <numeric>

#include "diff/explain/patterns/patterns.hpp"

// Elements that are all there, laid out with their axes in another order.

namespace kernelscope::diagnose::patterns {
namespace {

/// Tests whether either tensor, taken as `shape` and with its axes in `order`, is the other.
std::optional<explanation> try_order(const failed_pair& pair, bool is_swap, const indices& shape,
                                     const indices& order) {
  indices moved, undone(order.size());
  for (const std::int64_t axis : order) {
    undone[axis] = std::ssize(moved);
    moved.push_back(shape[axis]);
  }
  for (const bool inverse : {false, true}) {
    const dims from = inverse ? moved : shape, axes = inverse ? undone : order, strides = row_major_strides(from);
    const std::optional<double> residual = residual_of_move(pair, [&](std::int64_t flat) {
      std::int64_t source = 0;
      for (int i = axes.size() - 1; i >= 0; flat /= from[axes[i--]]) source += flat % from[axes[i]] * strides[axes[i]];
      return source;
    });
    if (!residual) continue;
    const char *holder = inverse ? "reference" : "run", *held = inverse ? "run" : "reference";
    explanation how{
        is_swap ? "transposed" : "permuted", {}, {}, {{"shape", shape}, {"permutation", order}, {"of", held}}};
    say(how, "The {} holds the {}, taken as {}, with its axes in the order {}: that is, as {}.", holder, held,
        to_string(dims(shape)), to_string(dims(order)), to_string(dims(moved)));
    how.guesses = {is_swap ? "Row-major meets column-major: check the strides, a leading dimension or a transpose flag."
                           : "A transpose is missing or extra before a reshape, as between tokens and heads."};
    add_residual(how, pair, *residual);
    return how;
  }
  return std::nullopt;
}

}  // namespace

std::optional<explanation> axes_reordered(const failed_pair& pair) {
  // Every order of up to `most_axes` is tried.
  constexpr std::int64_t most_axes = 5, shortest_head = 4, longest_head = 512;
  indices shape(pair.shape.begin(), pair.shape.end());
  std::erase(shape, 1);
  const std::int64_t rank = std::ssize(shape);
  indices plain(rank);
  std::iota(plain.begin(), plain.end(), 0);
  for (std::int64_t start = rank - 2; start >= 0; --start) {
    for (std::int64_t split = start + 1; split < rank; ++split) {
      indices order = plain;
      std::rotate(order.begin() + start, order.begin() + split, order.end());
      if (auto how = try_order(pair, true, shape, order)) return how;
    }
  }
  for (indices order = plain; rank <= most_axes && std::ranges::next_permutation(order).found;) {
    if (auto how = try_order(pair, false, shape, order)) return how;
  }
  if (rank < 2 || rank == max_rank) return std::nullopt;
  // The last axis may be heads and their elements, and the heads may have moved in front of the axis before it.
  std::swap(plain[rank - 2], plain[rank - 1]);
  plain.push_back(rank);
  shape.push_back(0);
  for (std::int64_t head = shortest_head; head < pair.width && head <= longest_head; ++head) {
    if (pair.width % head != 0) continue;
    shape[rank - 1] = pair.width / head;
    shape[rank] = head;
    if (auto how = try_order(pair, false, shape, plain)) return how;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
