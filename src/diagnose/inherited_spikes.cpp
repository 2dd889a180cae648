#include "diagnose/inherited_spikes.hpp"

#include "diagnose/measure.hpp"
#include "diagnose/observe.hpp"
#include "diagnose/specimen.hpp"

namespace kernelscope::diagnose {
namespace {

/// A value is massive at this many times its tensor's typical magnitude.
constexpr double least_massive = 8;
/// The error that such an element may have, in units of the noise times the channel's largest value.
constexpr double most_error = 20;

void raise_to_massive_values(const specimen& held, std::vector<float>& columns) {
  const double least = least_massive * local_scale(held.part()).typical();
  for (std::int64_t i = 0; i < held.size; ++i) {
    float& column = columns[i % held.columns];
    if (std::abs(held.x[i]) > least) column = std::max(column, std::abs(held.x[i]));
  }
}

}  // namespace

bool carries_errors_of(const tensor_pair& pair, const tensor_pair& input, double noise) {
  // Above the steepest slope of ReLU, GELU and SiLU.
  constexpr double steepest = 1.5;
  const pair_values values = read_valid(pair), before = read_valid(input);
  if (values.run.view.shape() != before.run.view.shape()) return false;
  const specimen held(values.reference.view, values.run.view, {noise});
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
  const specimen held(values.reference.view, values.run.view, {noise});
  if (held.is_cropped()) return {};
  std::vector<float> maxima(held.columns);
  raise_to_massive_values(held, maxima);
  if (input != nullptr) {
    const pair_values before = read_valid(*input);
    const specimen earlier(before.reference.view, before.run.view, {noise});
    if (earlier.shape == held.shape && earlier.part().prescale == held.part().prescale)
      raise_to_massive_values(earlier, maxima);
  }
  exclusion spikes{std::vector<bool>(held.size)};
  for (std::int64_t i = 0; i < held.size; ++i) {
    const double error = std::abs(held.error_at(i)), channel = maxima[i % held.columns] * held.weight[i];
    spikes.units[i] = error > 6 * noise && channel > least_massive && error < most_error * noise * channel;
  }
  return std::ranges::count(spikes.units, true) > 0 ? spikes : exclusion{};
}

}  // namespace kernelscope::diagnose
