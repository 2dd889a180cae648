#include <cmath>
#include <limits>
#include <set>

#include "diff/align/rank_faults.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::int64_t most_samples = 1 << 16;
/// A correlation over fewer elements, or a weaker one, is mostly chance.
constexpr double fewest_samples = 32, least_correlation = 0.3;
/// Heads differ in how much they amplify rounding, but not by this much.
constexpr double wrong_shard_factor = 5;

/// Flat indices of the whole box, or of a sample and its corners.
std::vector<std::int64_t> positions_in(const dims& shape, const dims& begin, const dims& end) {
  dims extent = shape;
  for (int axis = 0; axis < shape.size(); ++axis) extent[axis] = std::max<std::int64_t>(end[axis] - begin[axis], 0);
  const std::int64_t size = element_count(extent);
  std::vector<std::int64_t> positions;
  for (std::int64_t index = 0; index < std::min(size, most_samples); ++index) {
    std::int64_t within = size <= most_samples ? index : sample_position(index, size);
    if (size > most_samples && index < 2) within = index * (size - 1);
    dims index_in_box = unravel(within, extent);
    for (int axis = 0; axis < shape.size(); ++axis) index_in_box[axis] += begin[axis];
    positions.push_back(ravel(index_in_box, shape));
  }
  return positions;
}

/// Of each element's error over the size of the element and of its neighbours.
struct shard_error {
  double mean = 0, peak = 0, count = 0;
};

std::map<int, shard_error> errors_by_rank(const lazy_tensor& reference, const lazy_tensor& run) {
  const std::vector<double> a = reference.first_values(run.size()), b = run.first_values(run.size());
  double typical = 0;
  for (const double value : a) typical += std::isfinite(value) ? std::abs(value) / static_cast<double>(a.size()) : 0;
  std::map<int, shard_error> errors;
  for (std::int64_t flat = 0; flat < run.size(); ++flat) {
    const bool same = a[flat] == b[flat] || (std::isnan(a[flat]) && std::isnan(b[flat]));
    const double share = same ? 0 : std::abs(a[flat] - b[flat]) / (std::abs(a[flat]) + typical);
    const double size = std::isfinite(share) ? share : std::numeric_limits<float>::max();
    shard_error& error = errors[run.rank_at(flat)];
    error = {error.mean + (size - error.mean) / (error.count + 1), std::max(error.peak, size), error.count + 1};
  }
  return errors;
}

double correlation(const std::vector<double>& a, const std::vector<double>& b) {
  double ab = 0, aa = 0, bb = 0;
  for (std::size_t index = 0; index < a.size(); ++index) {
    if (!std::isfinite(a[index]) || !std::isfinite(b[index])) continue;
    ab += a[index] * b[index];
    aa += a[index] * a[index];
    bb += b[index] * b[index];
  }
  return aa > 0 && bb > 0 ? std::abs(ab) / std::sqrt(aa) / std::sqrt(bb) : 0;
}

}  // namespace

std::vector<int> shards_at_fault(const lazy_tensor& reference, const lazy_tensor& run, const dims& begin,
                                 const dims& end) {
  std::set<int> in_box;
  for (const std::int64_t flat : positions_in(run.shape(), begin, end)) in_box.insert(run.rank_at(flat));
  std::vector<int> ranks;
  if (in_box.size() > 1) {
    const std::map<int, shard_error> errors = errors_by_rank(reference, run);
    shard_error least = errors.begin()->second;
    for (const auto& [rank, error] : errors)
      least = {std::min(least.mean, error.mean), std::min(least.peak, error.peak)};
    for (const auto& [rank, error] : errors) {
      const bool stands_out =
          error.mean > wrong_shard_factor * least.mean || error.peak > wrong_shard_factor * least.peak;
      if (stands_out && in_box.contains(rank)) ranks.push_back(rank);
    }
  }
  return ranks.empty() ? std::vector(in_box.begin(), in_box.end()) : ranks;
}

std::vector<int> summand_at_fault(const lazy_tensor& reference, const std::vector<lazy_tensor>& terms,
                                  const dims& begin, const dims& end) {
  open_tensors files;
  const std::vector<std::int64_t> positions = positions_in(reference.shape(), begin, end);
  const auto values_of = [&](const lazy_tensor& tensor) {
    std::vector<double> values(positions.size());
    std::ranges::transform(positions, values.begin(), [&](std::int64_t flat) { return tensor.at(flat, files); });
    return values;
  };
  const std::vector<double> expected = values_of(reference);
  std::vector<double> sum(positions.size());
  if (positions.empty()) return {};
  std::vector<int> broken, blank;
  for (const lazy_tensor& term : terms) {
    const int rank = term.rank_at(positions[0]);
    const std::vector<double> values = values_of(term);
    std::ranges::transform(sum, values, sum.begin(), std::plus());
    if (!std::ranges::equal(values, expected,
                            [](double a, double b) { return std::isfinite(a) || !std::isfinite(b); })) {
      broken.push_back(rank);
    }
    if (std::ranges::all_of(values, [](double value) { return value == 0; })) blank.push_back(rank);
  }
  if (!broken.empty()) return broken;
  if (blank.size() == 1) return blank;
  if (static_cast<double>(positions.size()) < fewest_samples) return {};

  std::vector<double> error(positions.size());
  std::ranges::transform(sum, expected, error.begin(), std::minus());
  std::multiset<std::pair<double, int>, std::greater<>> scores;
  for (const lazy_tensor& term : terms) scores.emplace(correlation(error, values_of(term)), term.rank_at(positions[0]));
  const auto [best, rank] = *scores.begin();
  // An error that follows the whole sum, such as a wrong factor, belongs to no one rank.
  const bool stands_out =
      best > std::max({least_correlation, 2 * std::next(scores.begin())->first, correlation(error, sum)});
  return stands_out ? std::vector{rank} : std::vector<int>();
}

}  // namespace kernelscope::diagnose::match
