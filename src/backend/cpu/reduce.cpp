#include "backend/reduce.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backend/cpu/block_sums.hpp"
#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::cpu {
namespace {

/// Four blocks of doubles fit in half of a 32 KiB L1 cache.
constexpr std::int64_t block_length = 512;
using block = std::array<double, block_length>;

/// Tasks depend on the size alone, never on the number of threads, and there are few enough to keep a state for each.
constexpr std::int64_t least_task_length = 512 * block_length;
constexpr std::int64_t most_tasks = 1024;

/// Calls `add_block(state, first, count)` for each block, and merges the tasks' states in order.
template <class State, class AddBlock>
State reduce_blocks(std::int64_t size, const AddBlock& add_block) {
  const std::int64_t task_length = least_task_length * (size / (least_task_length * most_tasks) + 1);
  std::vector<State> states(ceil_div(size, task_length));
  parallel_for(std::ssize(states), [&](std::int64_t task) {
    State state;
    const std::int64_t end = std::min(size, (task + 1) * task_length);
    for (std::int64_t first = task * task_length; first < end; first += block_length) {
      add_block(state, first, std::min(block_length, end - first));
    }
    states[task] = state;
  });
  State total;
  for (const State& state : states) total.merge(state);
  return total;
}

std::int64_t position_of(const block& values, double value) {
  return std::ranges::find(values, value) - values.begin();
}

/// Returns how many of the elements it took: none if they need the exact path.
std::int64_t summarize_fast(summary_state& state, const layout& tensor, std::int64_t first, std::int64_t count) {
  alignas(64) block values;
  decode(tensor, first, count, values.data());
  const summary_block sums = summarize_block(values.data(), count);
  if (!std::isfinite(sums.sum_of_squares)) return 0;
  state.merge({sums.spread, sums.sum, sums.sum_of_squares, 0, 0, sums.zero_count});
  for (const double candidate : {sums.min, sums.max}) {
    if (state.min.index >= 0 && candidate >= state.min.value.high && candidate <= state.max.value.high) continue;
    const std::int64_t i = position_of(values, candidate);
    state.offer({values[i]}, first + i);
  }
  return count;
}

struct block_comparer {
  const part& reference;
  const part& run;
  std::int64_t first_index;
  const match_rule& rule;

  void operator()(comparison_state& state, std::int64_t first, std::int64_t count) const {
    const dtype reference_type = reference.elements.type, run_type = run.elements.type;
    const bool simd = fits_double(reference_type) && fits_double(run_type) && rule.unit == 1 && count >= block_granule;
    for (std::int64_t i = first + (simd ? add_fast(state, first, count - count % block_granule) : 0); i < first + count;
         ++i) {
      state.add(rule, reference_type, reference.elements.code_at(reference.first + i), run_type, run_code(i),
                first_index + i);
    }
  }

  std::uint64_t run_code(std::int64_t i) const { return run.elements.code_at(run.first + i); }

  std::int64_t add_fast(comparison_state& state, std::int64_t first, std::int64_t count) const {
    alignas(64) block x, y, relative, ulp;
    decode(reference.elements, reference.first + first, count, x.data());
    decode(run.elements, run.first + first, count, y.data());
    const comparison_block found = compare_block(x.data(), y.data(), count, rule, relative.data(), ulp.data());
    if (!std::isfinite(found.sums.reference_squares + found.sums.run_squares)) return 0;
    state.sums.merge(found.sums);
    state.finite_count += count;

    const auto pair_at = [&](std::int64_t i) { return element_pair{{x[i]}, {y[i]}, first_index + first + i}; };
    // An offer can set all three records, so ask first which of them this block breaks.
    const bool new_absolute = found.absolute > state.absolute.error;
    const bool new_relative = found.relative > state.relative.error, new_ulp = found.ulp > state.ulp.error;
    if (new_relative) state.offer(rule, pair_at(position_of(relative, found.relative)));
    if (new_ulp) state.offer(rule, pair_at(position_of(ulp, found.ulp)));
    if (new_absolute) {
      std::int64_t i = 0;
      while (std::abs(y[i] - x[i]) != found.absolute) ++i;
      state.offer(rule, pair_at(i));
    }
    // Wider floats' poison is a NaN, which does not come this way.
    const double poison = kernelscope::decode(run.elements.type, poison_code(run.elements.type));
    for (std::int64_t i = 0; i < count && !found.surely_matches; ++i) {
      if (!rule.allows(std::abs(y[i] - x[i]), std::abs(x[i]))) state.add_mismatch(pair_at(i), y[i] == poison);
    }
    return count;
  }
};

}  // namespace

summary_state summarize(const layout& tensor, double unit) {
  return reduce_blocks<summary_state>(tensor.size, [&](summary_state& state, std::int64_t first, std::int64_t count) {
    const bool simd = fits_double(tensor.type) && unit == 1 && count >= block_granule;
    const std::int64_t taken = simd ? summarize_fast(state, tensor, first, count - count % block_granule) : 0;
    if (taken == count) return;
    summary_state rest;
    for (std::int64_t i = first + taken; i < first + count; ++i) {
      rest.add(exact_value_of(tensor.type, tensor.code_at(i)), i, unit);
    }
    state.merge(rest);
  });
}

comparison_state compare(const part& reference, const part& run, std::int64_t count, std::int64_t first_index,
                         const match_rule& rule) {
  return reduce_blocks<comparison_state>(count, block_comparer{reference, run, first_index, rule});
}

double typical_magnitude(const layout& reference) {
  std::array<int, scale_samples> keys{};
  for (int k = 0; k < scale_samples; ++k) keys[k] = scale_key(reference, k);
  return kernelscope::typical_magnitude([&](int low, int high) {
    return static_cast<int>(std::ranges::count_if(keys, [&](int key) { return key >= low && key <= high; }));
  });
}

}  // namespace kernelscope::cpu
