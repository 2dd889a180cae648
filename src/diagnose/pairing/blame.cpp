#include "diagnose/pairing/blame.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "diagnose/pairing/likeness.hpp"

namespace kernelscope::diagnose::lineup {
namespace {

constexpr std::int64_t most_samples = 1 << 16;
/// A correlation over fewer elements is mostly chance.
constexpr std::size_t fewest_samples = 32;

/// Flat indices of the whole box, or of a sample and its corners.
std::vector<std::int64_t> positions_in(const dims& shape, const dims& begin, const dims& end) {
  dims extent = shape;
  for (int axis = 0; axis < shape.size(); ++axis) extent[axis] = std::max<std::int64_t>(end[axis] - begin[axis], 0);
  const std::int64_t size = element_count(extent);
  std::vector<std::int64_t> positions;
  for (std::int64_t index = 0; index < std::min(size, most_samples); ++index) {
    const std::int64_t within = size <= most_samples ? index
                                : index < 2          ? index * (size - 1)
                                                     : sample_position(index, size);
    const dims offset = unravel(within, extent);
    std::int64_t flat = 0;
    for (int axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + begin[axis] + offset[axis];
    positions.push_back(flat);
  }
  return positions;
}

double correlation(const std::vector<double>& a, const std::vector<double>& b) {
  double ab = 0;
  double aa = 0;
  double bb = 0;
  for (std::size_t index = 0; index < a.size(); ++index) {
    if (!std::isfinite(a[index]) || !std::isfinite(b[index])) continue;
    ab += a[index] * b[index];
    aa += a[index] * a[index];
    bb += b[index] * b[index];
  }
  return aa > 0 && bb > 0 ? std::abs(ab) / std::sqrt(aa) / std::sqrt(bb) : 0;
}

}  // namespace

std::vector<int> shards_in_box(const lazy_tensor& run, const dims& begin, const dims& end) {
  std::set<int> ranks;
  for (const std::int64_t flat : positions_in(run.shape(), begin, end))
    ranks.insert(run.source(flat)->rank.value_or(0));
  return {ranks.begin(), ranks.end()};
}

std::vector<int> summand_at_fault(const lazy_tensor& reference, const std::vector<std::pair<int, lazy_tensor>>& terms,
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
  std::vector<int> broken;
  std::vector<int> blank;
  for (const auto& [rank, term] : terms) {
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
  if (positions.size() < fewest_samples) return {};

  std::vector<double> error(positions.size());
  std::ranges::transform(sum, expected, error.begin(), std::minus());
  std::vector<std::pair<double, int>> scores;
  scores.reserve(terms.size());
  for (const auto& [rank, term] : terms) scores.emplace_back(correlation(error, values_of(term)), rank);
  std::ranges::sort(scores, std::greater());
  // An error that follows the whole sum, such as a wrong factor, belongs to no one rank.
  const bool stands_out = scores[0].first > std::max({0.3, 2 * scores[1].first, correlation(error, sum)});
  return stands_out ? std::vector{scores[0].second} : std::vector<int>();
}

}  // namespace kernelscope::diagnose::lineup
