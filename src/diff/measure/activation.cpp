// An activation can shrink most values and keep their errors, which are then large beside what is left.

#include <algorithm>
#include <cmath>

#include "backend/cpu/decode.hpp"
#include "diff/measure/closer_look.hpp"

namespace kernelscope::diagnose {
namespace {

/// Small enough for the cache, and enough values to lie close together when they are sorted.
constexpr std::int64_t block_elements = 2048;

std::vector<float> block_of(const loaded_tensor& side, std::int64_t begin) {
  std::vector<float> values(std::min(block_elements, side.view.size() - begin));
  cpu::decode(collapse(side.view), begin, std::ssize(values), values.data());
  return values;
}

}  // namespace

bool only_carries_errors(const observed_run& run, std::int64_t position) {
  const pair_values input = read_valid(run.pairs[position - 1]), output = read_valid(run.pairs[position]);
  if (input.run.view.shape() != output.run.view.shape()) return false;
  const auto rounding = static_cast<float>(2 * std::max(run.seen[position].format.noise, run.operand_noise[position]));
  const auto moves_with = [&](float x, float other_x, float y, float other_y) {
    return std::abs(other_y - y) <=
           steepest_activation * std::abs(other_x - x) + rounding * (std::abs(x) + std::abs(y));
  };
  for (std::int64_t begin = 0; begin < input.run.view.size(); begin += block_elements) {
    const std::vector x = block_of(input.reference, begin), run_x = block_of(input.run, begin);
    const std::vector y = block_of(output.reference, begin), run_y = block_of(output.run, begin);
    std::vector<std::pair<float, float>> curve;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (!moves_with(x[i], run_x[i], y[i], run_y[i])) return false;
      if (begin == 0) curve.emplace_back(x[i], y[i]);
    }
    std::ranges::sort(curve);
    const auto leaps = [&](auto a, auto b) { return !moves_with(a.first, b.first, a.second, b.second); };
    if (std::ranges::adjacent_find(curve, leaps) != curve.end()) return false;
  }
  return true;
}

}  // namespace kernelscope::diagnose
