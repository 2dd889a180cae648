#include "diff/verdict/inherited_spikes.hpp"

#include "diff/explain/decoded_pair.hpp"
#include "diff/measure/measure.hpp"
#include "diff/measure/observe.hpp"

namespace kernelscope::diagnose {
namespace {

/// A value is massive at this many times its tensor's typical magnitude.
constexpr double least_massive = 8;
/// The error that such an element may have, in units of the noise times the channel's largest value.
constexpr double most_error = 20;

/// The largest massive value of each column, and the rows that have any.
struct massive_values {
  std::vector<float> columns;
  std::vector<bool> rows;

  void add(const decoded_pair& held) {
    const double least = least_massive * local_scale(held.part()).typical();
    columns.resize(held.columns);
    rows.resize(held.part().rows);
    for (std::int64_t i = 0; i < held.size; ++i) {
      if (std::abs(held.x[i]) <= least) continue;
      columns[i % held.columns] = std::max(columns[i % held.columns], std::abs(held.x[i]));
      rows[i / held.columns] = true;
    }
  }
};

}  // namespace

bool carries_errors_of(const tensor_pair& pair, const tensor_pair& input, double noise) {
  // Above the steepest slope of ReLU, GELU and SiLU.
  constexpr double steepest = 1.5;
  const pair_values values = read_valid(pair), before = read_valid(input);
  if (values.run.view.shape() != before.run.view.shape()) return false;
  const decoded_pair held(values.reference.view, values.run.view, {noise});
  const operands earlier(before.reference.view, before.run.view);
  for (std::int64_t i = 0; i < held.size; ++i) {
    const double error = std::abs(held.error_at(i));
    if (error <= 3 * noise) continue;
    const std::int64_t at = held.first + i;
    const double carried = decode(earlier.run.type, earlier.run.code_at(at)) -
                           decode(earlier.reference.type, earlier.reference.code_at(at));
    if (!(error <= 3 * noise + steepest * std::abs(carried) * held.part().prescale * held.weight[i])) return false;
  }
  return true;
}

exclusion spikes_in_massive_channels(const tensor_pair& pair, const tensor_pair* input, double noise) {
  const pair_values values = read_valid(pair);
  const decoded_pair held(values.reference.view, values.run.view, {noise});
  if (held.is_cropped()) return {};
  massive_values massive;
  massive.add(held);
  if (input != nullptr) {
    const pair_values before = read_valid(*input);
    const decoded_pair earlier(before.reference.view, before.run.view, {noise});
    if (earlier.shape == held.shape && earlier.part().prescale == held.part().prescale) massive.add(earlier);
  }
  exclusion spikes{std::vector<bool>(held.size)};
  for (std::int64_t i = 0; i < held.size; ++i) {
    const double error = std::abs(held.error_at(i)), channel = massive.columns[i % held.columns] * held.weight[i];
    spikes.units[i] = massive.rows[i / held.columns] && error > 6 * noise && channel > least_massive &&
                      error < most_error * noise * channel;
  }
  return std::ranges::count(spikes.units, true) > 0 ? spikes : exclusion{};
}

}  // namespace kernelscope::diagnose
