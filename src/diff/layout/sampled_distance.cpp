#include "diff/layout/sampled_distance.hpp"

#include <algorithm>
#include <cmath>

namespace kernelscope::diagnose::match {
namespace {

/// Numbers of samples. The last is for tensors that are mostly one value.
constexpr std::int64_t first_look = 24, second_look = 128, sparse_look = 2048;
/// A first look is off by about 0.07, so related tensors rarely exceed this and unrelated ones mostly do.
constexpr double hopeless_distance = 0.54;
/// With fewer elements than this away from the median, chance agreement is too likely.
constexpr std::size_t telling_count = 8;
/// Differences under this share of the value are ignored. Otherwise, in a tensor whose mean dwarfs its spread, rounding
/// to bf16 would look like disagreement.
constexpr double rounding_share = 1.0 / 256;

}  // namespace

std::int64_t sample_position(std::int64_t index, std::int64_t size) {
  // A fixed stride would fall into step with some row length, so the index is hashed.
  std::uint64_t bits = static_cast<std::uint64_t>(index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 31) * 0xD6E8FEB86659FD93;
  return static_cast<std::int64_t>((bits ^ bits >> 32) % static_cast<std::uint64_t>(size));
}

std::vector<sample> take_samples(const lazy_tensor& first, const lazy_tensor& second, std::int64_t count,
                                 open_tensors& files) {
  const std::int64_t size = first.size();
  std::vector<sample> samples(static_cast<std::size_t>(std::min(count, size)));
  for (std::int64_t index = 0; index < std::ssize(samples); ++index) {
    const std::int64_t flat = size <= count ? index : sample_position(index, size);
    samples[index] = {flat, first.at(flat, files), second.at(flat, files)};
  }
  return samples;
}

sampled_distance measure(const std::vector<sample>& samples) {
  std::vector<double> finite;
  finite.reserve(first_look);
  for (const sample& one : samples) {
    if (std::isfinite(one.first) && std::ssize(finite) < first_look) finite.push_back(one.first);
  }
  const double centre = finite.size() > telling_count ? median(finite) : 0;

  for (double& value : finite) value = std::abs(value - centre);
  const double typical = 2 * median(finite);

  double total = 0, weights = 0;
  std::size_t counted = 0;
  for (const auto& [flat, a, b] : samples) {
    const double spread = std::abs(a - centre) + std::abs(b - centre);
    const double difference = std::abs(a - b), rounding = rounding_share * std::abs(a);
    const bool is_finite = std::isfinite(a) && std::isfinite(b);
    if (is_finite ? spread <= rounding || (a == 0 && b == 0) : a == b || (std::isnan(a) && std::isnan(b))) continue;
    // Noise swamps small elements, so they count less. What rounding explains still counts a little, so that the
    // closer of two near matches wins.
    const double weight = spread < typical ? spread / typical : 1;
    const double size = difference <= rounding ? std::abs(a) + std::abs(b) : spread;
    total += is_finite ? weight * std::min(1.0, difference / size) : 1;
    weights += weight;
    ++counted;
  }
  return {weights > 0 ? total / weights : 0, counted >= telling_count};
}

sampled_distance measure(const lazy_tensor& first, const lazy_tensor& second, open_tensors& files) {
  const std::int64_t size = first.size();
  sampled_distance result = measure(take_samples(first, second, first_look, files));
  if (size <= first_look || (result.telling && result.distance > hopeless_distance)) return result;
  result = measure(take_samples(first, second, second_look, files));
  if (size <= second_look || result.telling) return result;
  return measure(take_samples(first, second, sparse_look, files));
}

}  // namespace kernelscope::diagnose::match
