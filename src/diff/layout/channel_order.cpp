#include "diff/layout/channel_order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "diff/layout/sampled_distance.hpp"
#include "diff/layout/shapes.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// The search takes the square of a group's size. Heads have up to 512 channels.
constexpr std::int64_t largest_group = 1024;
/// A channel is known by its values in this many groups. With fewer than 8, some other channel fits by chance.
constexpr std::int64_t fewest_groups = 8, most_groups = 128;

/// No order within a group changes its sum, so this is how close the best order can come. It costs little.
sampled_distance distance_of_sums(const std::vector<double>& reference, const std::vector<double>& run,
                                  std::int64_t group) {
  std::vector<sample> sums;
  for (std::int64_t at = 0; at < std::min(std::ssize(run) / group, most_groups) * group; at += group) {
    sums.push_back({at, std::reduce(&reference[at], &reference[at] + group), std::reduce(&run[at], &run[at] + group)});
  }
  return measure(sums);
}

/// Each channel's values in the first `length` groups, side by side.
std::vector<double> by_channel(const std::vector<double>& values, std::int64_t group, std::int64_t length) {
  std::vector<double> channels(group * length);
  for (std::int64_t channel = 0; channel < group; ++channel) {
    for (std::int64_t i = 0; i < length; ++i) channels[channel * length + i] = values[i * group + channel];
  }
  return channels;
}

/// The sum of the differences. It gives up soon after that has passed `bound`.
double difference_within(const double* first, const double* second, std::int64_t length, double bound) {
  constexpr std::int64_t between_checks = 8;
  double total = 0;
  std::int64_t i = 0;
  for (; i + between_checks <= length && total <= bound; i += between_checks) {
    total += std::transform_reduce(first + i, first + i + between_checks, second + i, 0.0, std::plus(),
                                   [](double a, double b) { return std::abs(a - b); });
  }
  for (; i < length && total <= bound; ++i) total += std::abs(first[i] - second[i]);
  return total;
}

/// Gives each channel the nearest one that is left.
std::vector<std::int64_t> match_channels(const std::vector<double>& reference, const std::vector<double>& run,
                                         std::int64_t group) {
  const std::int64_t length = std::min(std::ssize(run) / group, most_groups);
  const std::vector<double> expected = by_channel(reference, group, length), held = by_channel(run, group, length);
  std::vector<std::int64_t> places(static_cast<std::size_t>(group));
  std::iota(places.begin(), places.end(), 0);
  for (std::int64_t channel = 0; channel < group; ++channel) {
    std::int64_t nearest = channel;
    double least = INFINITY;
    for (std::int64_t other = channel; other < group && least > 0; ++other) {
      const double total = difference_within(&expected[channel * length], &held[places[other] * length], length, least);
      if (other != channel && !(total < least)) continue;
      nearest = other;
      least = total;
    }
    std::swap(places[channel], places[nearest]);
  }
  return places;
}

}  // namespace

lazy_tensor channel_order::undo(const lazy_tensor& run) const {
  const dims shape = squeezed(run.shape());
  const std::int64_t group = std::ssize(places);
  if (group == 0 || shape.empty() || shape[of_rows ? 0 : shape.size() - 1] % group != 0) return run;
  const std::int64_t inner = of_rows ? run.size() / shape[0] : 1;
  return run.reshaped({run.size() / group / inner, group, inner}).picked(1, places).reshaped(run.shape());
}

std::optional<channel_order> find_channel_order(const lazy_tensor& reference, const lazy_tensor& run,
                                                open_tensors& files) {
  const dims shape = squeezed(run.shape());
  std::optional<channel_order> best;
  sampled_distance closest = measure(reference, run, files);
  for (const bool of_rows : {false, true}) {
    if (shape.empty() || run.size() == 0 || (of_rows && shape.size() != 2)) break;
    const auto first_values = [&](const lazy_tensor& tensor) {
      return (of_rows ? tensor.reshaped(shape).permuted({1, 0}) : tensor).first_values(largest_group * most_groups);
    };
    const std::vector<double> expected = first_values(reference), held = first_values(run);
    for (std::int64_t group = 2; group <= std::min(largest_group, run.size() / fewest_groups); ++group) {
      if (shape[of_rows ? 0 : shape.size() - 1] % group != 0 || closest.is_settled()) continue;
      if (!distance_of_sums(expected, held, group).clearly_beats(closest)) continue;
      const channel_order order{match_channels(expected, held, group), of_rows};
      if (const sampled_distance match = measure(reference, order.undo(run), files); match.clearly_beats(closest)) {
        closest = match;
        best = order;
      }
    }
  }
  return best;
}

}  // namespace kernelscope::diagnose::match
