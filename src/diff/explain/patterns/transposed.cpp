#include <numeric>

#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"

// Elements that are all there, laid out with their axes in another order. These tests sample the whole tensors, as a
// part of one would hold other elements than the same part of the other.

namespace kernelscope::diagnose::patterns {
namespace {

constexpr std::int64_t samples = 512;
/// Every order of this many axes is tried.
constexpr int most_axes = 5;

/// Whether the run is the reference, taken as `shape`, with its axes in `order`. With `inverse`, the two swap parts.
bool is_reordered(const decoded_pair& pair, const dims& shape, const dims& order, bool inverse) {
  std::int64_t strides[max_rank] = {};
  for (std::int64_t axis = shape.size() - 1, stride = 1; axis >= 0; stride *= shape[axis--]) strides[axis] = stride;
  const operands& whole = pair.whole;
  double left = 0, unmoved = 0, count = 0;
  const double floor = 1 / (pair.weight[pair.size / 2] * whole.prescale);
  for (const std::int64_t sample : scattered(whole.size, samples)) {
    std::int64_t mapped = 0, rest = sample;
    for (int axis = order.size() - 1; axis >= 0; rest /= shape[order[axis--]]) {
      mapped += rest % shape[order[axis]] * strides[order[axis]];
    }
    const std::int64_t to = inverse ? mapped : sample, from = inverse ? sample : mapped;
    const double y = decode(whole.run.type, whole.run.code_at(to));
    const double source = decode(whole.reference.type, whole.reference.code_at(from));
    const double own = decode(whole.reference.type, whole.reference.code_at(to));
    if (!std::isfinite(y + source + own)) continue;
    const double size = pair.is_cropped() ? std::hypot(source, floor) : 1 / (pair.weight[from] * whole.prescale);
    left += std::pow((y - source) / size, 2);
    unmoved += std::pow((y - own) / size, 2);
    ++count;
  }
  return left < 0.2 * unmoved && left < std::pow(std::max(4 * pair.noise, 0.05), 2) * count;
}

dims permuted(const dims& shape, const dims& order) {
  dims result;
  for (const std::int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

std::optional<explanation> try_order(const decoded_pair& pair, const char* pattern, const dims& shape,
                                     const dims& order) {
  for (const bool inverse : {false, true}) {
    if (!is_reordered(pair, shape, order, inverse)) continue;
    explanation how{pattern};
    how.measured.push_back(formatted("The {} holds the {}, taken as {}, with its axes in the order {}: that is, as {}.",
                                     inverse ? "reference" : "run", inverse ? "run" : "reference", to_string(shape),
                                     to_string(order), to_string(permuted(shape, order))));
    how.evidence = {{"shape", std::vector<std::int64_t>(shape.begin(), shape.end())},
                    {"permutation", std::vector<std::int64_t>(order.begin(), order.end())},
                    {"of", inverse ? "run" : "reference"}};
    return how;
  }
  return std::nullopt;
}

dims without_unit_axes(const dims& shape) {
  dims result;
  for (const std::int64_t length : shape) {
    if (length > 1) result.push_back(length);
  }
  return result;
}

std::optional<explanation> try_every_order(const decoded_pair& pair, const dims& shape) {
  if (shape.size() < 3 || shape.size() > most_axes) return std::nullopt;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  while (std::ranges::next_permutation(order).found) {
    if (auto how = try_order(pair, "permuted", shape, order)) return how;
  }
  return std::nullopt;
}

}  // namespace

std::optional<explanation> transposed(const decoded_pair& pair) {
  const dims shape = without_unit_axes(pair.whole.shape);
  for (int start = shape.size() - 2; start >= 0; --start) {
    for (int split = start + 1; split < shape.size(); ++split) {
      std::vector<int> order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.begin() + start, order.begin() + split, order.end());
      auto how = try_order(pair, "transposed", shape, order);
      if (!how) continue;
      how->guesses.emplace_back(
          "Row-major meets column-major: check the strides, a leading dimension or a transpose flag.");
      return how;
    }
  }
  return std::nullopt;
}

std::optional<explanation> axes_permuted(const decoded_pair& pair) {
  constexpr std::int64_t shortest_head = 4, longest_head = 512;
  const dims shape = without_unit_axes(pair.whole.shape);
  std::optional<explanation> how = try_every_order(pair, shape);
  // The last axis may be heads and their elements, and the heads may have moved in front of the axis before it.
  const int last = shape.size() - 1;
  for (std::int64_t head = shortest_head; !how && last >= 1 && last < max_rank - 1 && head <= longest_head; ++head) {
    if (shape[last] % head != 0 || shape[last] == head) continue;
    dims split = shape;
    split[last] /= head;
    split.push_back(head);
    std::vector<int> order(split.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[last - 1], order[last]);
    how = try_order(pair, "permuted", split, order);
  }
  if (how) how->guesses.emplace_back("A transpose is missing or extra before a reshape, as between tokens and heads.");
  return how;
}

}  // namespace kernelscope::diagnose::patterns
