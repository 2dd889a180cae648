// An activation can shrink most values and keep their errors, which are then large beside what is left.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"
#include "diff/measure/closer_look.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// Small enough for the cache, and enough values to lie close together when they are sorted.
constexpr std::int64_t block_elements = 2048;
/// A task of this size is worth a thread.
constexpr std::int64_t task_elements = 128 * block_elements;

/// The same elements of the input and the output, on both sides.
struct block {
  block(const std::array<layout, 4>& tensors, std::int64_t begin)
      : count(std::min(block_elements, tensors[0].size - begin)) {
    const std::array sides = {x, run_x, y, run_y};
    for (std::size_t side = 0; side < sides.size(); ++side) cpu::decode(tensors[side], begin, count, sides[side]);
  }

  std::int64_t count;
  float x[block_elements], run_x[block_elements], y[block_elements], run_y[block_elements];
};

bool moves_with(float x, float other_x, float y, float other_y, float rounding) {
  return std::abs(other_y - y) <= steepest_activation * std::abs(other_x - x) + rounding * (std::abs(x) + std::abs(y));
}

bool errors_are_carried(const block& values, float rounding) {
  int carried = 0;
  for (std::int64_t i = 0; i < values.count; ++i) {
    carried += moves_with(values.x[i], values.run_x[i], values.y[i], values.run_y[i], rounding) ? 1 : 0;
  }
  return carried == values.count;
}

bool is_smooth(const block& values, float rounding) {
  std::vector<std::pair<float, float>> curve(values.count);
  for (std::int64_t i = 0; i < values.count; ++i) curve[i] = {values.x[i], values.y[i]};
  std::ranges::sort(curve);
  const auto leaps = [&](auto a, auto b) { return !moves_with(a.first, b.first, a.second, b.second, rounding); };
  return std::ranges::adjacent_find(curve, leaps) == curve.end();
}

}  // namespace

bool only_carries_errors(const observed_run& run, std::int64_t position) {
  const pair_values input = read_valid(run.pairs[position - 1]), output = read_valid(run.pairs[position]);
  if (input.run.view.shape() != output.run.view.shape()) return false;
  const auto rounding = static_cast<float>(2 * std::max(run.seen[position].format.noise, run.operand_noise[position]));
  const std::array tensors = {collapse(input.reference.view), collapse(input.run.view), collapse(output.reference.view),
                              collapse(output.run.view)};
  if (const block first(tensors, 0); !errors_are_carried(first, rounding) || !is_smooth(first, rounding)) return false;

  std::atomic<bool> carried = true;
  cpu::parallel_for(ceil_div(tensors[0].size, task_elements), [&](std::int64_t chunk) {
    const std::int64_t end = std::min((chunk + 1) * task_elements, tensors[0].size);
    for (std::int64_t begin = chunk * task_elements; begin < end && carried; begin += block_elements) {
      if (!errors_are_carried(block(tensors, begin), rounding)) carried = false;
    }
  });
  return carried;
}

}  // namespace kernelscope::diagnose
