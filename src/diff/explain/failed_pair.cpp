#include "diff/explain/failed_pair.hpp"

#include "diff/explain/sweep.hpp"
#include "diff/measure/measure.hpp"
#include "diff/measure/precision.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// A longer axis gets no sums for its slices, which bounds their memory. Flat ranges still find errors along it.
constexpr std::int64_t most_slices = 1 << 20;
constexpr std::int64_t worst_kept = 32, sample_size = 2048, probes_scattered = 256;
constexpr std::int64_t map_rows = 64, map_columns = 128;
/// Integers have no noise, but ratios to it must be finite. Beyond the upper bound, any values would fit any pattern.
constexpr double least_noise = 1e-20, most_noise = 0.2;

std::vector<slicing> slicings_of(const dims& shape) {
  std::vector<slicing> cuts;
  const std::int64_t size = element_count(shape);
  std::int64_t inner = size;
  for (int axis = 0; axis < shape.size(); ++axis) {
    inner /= shape[axis];
    if (shape[axis] > 1) cuts.push_back({axis, shape[axis], inner});
  }
  if (cuts.size() > 2) cuts.push_back({slicing::no_axis, size / cuts.back().length, cuts.back().length});
  std::erase_if(cuts, [](const slicing& cut) { return cut.length > most_slices; });
  return cuts;
}

/// The first of the largest errors in a cell of the heat map.
struct peak {
  double error = -1;
  std::int64_t flat = 0;

  void operator+=(const peak& later) { *this = later.error > error ? later : *this; }
};

/// The one pass that every explanation needs.
void profile(failed_pair& pair) {
  // A single row is folded, as it would be too thin to see.
  const std::int64_t folded = std::min(pair.size, map_rows * (1 + pair.size / (map_rows * map_rows)));
  const std::int64_t width = pair.values.rows == 1 ? folded : pair.values.columns, height = ceil_div(pair.size, width);
  heat_map& map = pair.map = {std::min(height, map_rows), std::min(width, map_columns)};
  const std::tuple empty{tally(pair.cuts), std::vector<peak>(map.rows * map.columns), span_of<float>{}, one_if(false)};
  auto [sums, peaks, run, broken] = sweep(pair, {}, empty, std::get<0>(empty).size, [&](auto& state, strip& elements) {
    pair.row_scales[elements.front().flat / pair.values.columns] = elements.front().row_scale;
    std::int64_t cell = 0, cell_end = 0;
    for (const element& each : elements) {
      if (each.flat >= cell_end) {
        const std::int64_t row = each.flat / width, across = each.flat % width * map.columns / width;
        cell = row * map.rows / height * map.columns + across;
        cell_end = row * width + ceil_div((across + 1) * width, map.columns);
      }
      const bool is_broken = each.kind == element_kind::nonfinite_error;
      std::get<1>(state)[cell] += {is_broken ? INFINITY : std::abs(each.error), each.flat};
      std::get<2>(state) += span_if(each.is_ordinary(), each.y);
      std::get<3>(state) += one_if(is_broken);
    }
    std::erase_if(elements, [](const element& each) { return !each.is_ordinary(); });
    std::get<0>(state).add(pair.cuts, elements);
  });
  std::tie(pair.all, pair.slices, pair.nonfinite_errors) = std::tie(sums.all, sums.slices, broken);
  std::tie(pair.run_lowest, pair.run_highest) = std::tie(run.lowest, run.highest);
  for (const peak& cell : peaks) {
    map.element.push_back(cell.error < 0 ? pair.size - 1 : cell.flat);
    map.error.push_back(static_cast<float>(cell.error == INFINITY ? INFINITY : std::clamp(cell.error, 0.0, 1e9)));
    map.reference.push_back(pair.reference_at(map.element.back()));
    map.run.push_back(pair.run_at(map.element.back()));
  }
  std::ranges::stable_sort(peaks, std::greater(), &peak::error);
  for (std::int64_t i = 0; i < std::min(worst_kept, std::ssize(peaks)) && peaks[i].error >= 0; ++i) {
    pair.worst.push_back(pair.at(peaks[i].flat));
  }
}

}  // namespace

failed_pair::failed_pair(const tensor_view& reference_view, const tensor_view& run_view, circumstances known)
    : reference(reference_view),
      run(run_view),
      values(reference, run, std::move(known.excluded)),
      scale(values),
      earlier(std::move(known.earlier)),
      shape(values.shape),
      size(values.size),
      noise(known.noise),
      cuts(slicings_of(shape)),
      row_scales(values.rows, 1) {
  for (const std::int64_t length : shape) {
    if (length > 1) width = length;
  }
  if (noise == 0) noise = inferred_precision(reference.type(), run.type(), measure(values)).noise;
  noise = std::clamp(noise, least_noise, most_noise);
  profile(*this);
  probes = worst;
  for (const std::int64_t flat : scattered(size, probes_scattered)) probes.push_back(at(flat));
  for (const std::int64_t flat : scattered(size, sample_size)) sample.push_back(at(flat));
}

element failed_pair::at(std::int64_t flat) const {
  const double x = reference_at(flat) * values.prescale, y = run_at(flat) * values.prescale;
  const element_kind kind = values.excluded.holds(flat) ? element_kind::masked : classify_element(x, y);
  if (kind != element_kind::ordinary) return {.flat = flat, .kind = kind};
  const auto cut = [](double value) { return std::clamp(value, -1e32, 1e32); };  // As `row_reader` does.
  return weigh(flat, flat % values.columns, row_scales[flat / values.columns], cut(x), cut(y), cut(y) - cut(x));
}

indices scattered(std::int64_t size, std::int64_t count) {
  indices found;
  for (std::uint64_t state = 0; std::ssize(found) < std::min(size, count);) {
    // Knuth's multiplier for a 64-bit linear congruential generator, whose high bits are the good ones.
    state = state * 6364136223846793005U + 1442695040888963407U;
    found.push_back(size <= count ? found.size() : (state >> 8 ^ state >> 40) % static_cast<std::uint64_t>(size));
  }
  return found;
}

}  // namespace kernelscope::diagnose
