#include "diff/explain/failed_pair.hpp"

#include <cstring>
#include <utility>

#include "backend/host_pieces.hpp"
#include "backend/placement.hpp"
#include "backend/sweep/sweeper.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose {
namespace {

/// The host explains a smaller tensor in less time than the round trips to a device take.
constexpr std::int64_t least_for_device = 1 << 17;
/// A longer axis gets no sums for its slices, which bounds their memory. Flat ranges still find errors along it.
constexpr std::int64_t most_slices = 1 << 20;
constexpr std::int64_t worst_kept = 32, sample_size = 2048, probes_scattered = 256;
constexpr std::int64_t map_rows = 64, map_columns = 128;
/// Integers have no noise, but ratios to it must be finite. Beyond the upper bound, any values would fit any pattern.
constexpr double least_noise = 1e-20, most_noise = 0.2;
/// Floats cannot hold the squares of much smaller errors.
constexpr double least_rough_error = 1e-15;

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

/// The tensor where it will be swept, together with the other.
loaded_tensor place_beside(const tensor_view& tensor, const tensor_view& other, stream on) {
  const tensor_view ready = ready_to_read("explain", tensor, on);
  const bool stays = ready.size() >= least_for_device && ready.device() == ready_to_read("explain", other, on).device();
  return stays ? loaded_tensor{ready, nullptr} : on_host(ready, on);
}

std::unique_ptr<sweep::sweeper> sweeper_for(const sweep::weighed_pair& pair, device where, stream on) {
  return where.is_gpu() ? gpu::make_sweeper(pair, where.index(), on) : cpu::make_sweeper(pair);
}

sweep::peak_grid cells_of(const sweep::weighed_pair& pair) {
  // A single row is folded, as it would be too thin to see.
  const std::int64_t folded = std::min(pair.size, map_rows * (1 + pair.size / (map_rows * map_rows)));
  const std::int64_t width = pair.rows == 1 ? folded : pair.columns, height = ceil_div(pair.size, width);
  return {std::min(height, map_rows), std::min(width, map_columns), height, width};
}

bool has_error(std::uint64_t peak) { return std::isnormal(sweep::peak_grid::badness_in(peak)); }

/// Also finds the worst elements.
void draw_map(failed_pair& pair, const sweep::peak_grid& cells, const std::vector<std::uint64_t>& peaks) {
  constexpr float largest_shown = 1e9F;
  heat_map& map = pair.map = {cells.bands, cells.cells_across};
  indices filled;
  for (std::int64_t cell = 0; cell < std::ssize(peaks); ++cell) {
    const float badness = sweep::peak_grid::badness_in(peaks[cell]);
    map.element.push_back(peaks[cell] == 0 ? pair.size - 1 : cells.flat_in(peaks[cell], cell));
    map.error.push_back(std::isinf(badness) ? badness : std::min(badness, largest_shown));
    if (peaks[cell] != 0) filled.push_back(cell);
  }
  const std::vector<element> shown = pair.at(map.element);
  for (const element& each : shown) {
    map.reference.push_back(pair.reference_of(each));
    map.run.push_back(pair.run_of(each));
  }
  const auto rank = [&](std::int64_t cell) { return std::pair(-sweep::peak_grid::badness_in(peaks[cell]), cell); };
  const auto kept = filled.begin() + std::min(worst_kept, std::ssize(filled));
  std::ranges::partial_sort(filled, kept, {}, rank);
  for (auto cell = filled.begin(); cell != kept; ++cell) pair.worst.push_back(shown[*cell]);
}

/// The median error of some rows.
double typical_level(const failed_pair& pair) {
  const auto rows = std::ranges::find(pair.cuts, pair.width, &slicing::inner);
  if (rows == pair.cuts.end()) return pair.error();
  const std::vector<moments>& slices = pair.sums.slices[rows - pair.cuts.begin()];
  std::vector<double> levels;
  for (const std::int64_t row : scattered(std::ssize(slices), probes_scattered)) {
    if (slices[row].xx > 0 || slices[row].ee > 0) levels.push_back(slices[row].level());
  }
  return quantile(levels, 0.5);
}

double noise_of_formats(const failed_pair& pair) {
  measurement seen;
  seen.levels[typical_row] = typical_level(pair);
  seen.ordinary = static_cast<std::int64_t>(pair.sums.all.count);
  seen.reference_bits = pair.values.reference_bits;
  seen.run_bits = pair.values.run_bits;
  return inferred_precision(pair.reference.view.type(), pair.run_type(), seen).noise;
}

/// Whether the rounding of sums in floats could show in what a gain or an offset for each group leaves.
bool lack_digits(const std::vector<moments>& groups, double noise) {
  // The rounding as a share of a sum; a share that is left and dwarfs it; and a run that is too small to have digits.
  constexpr double rounding = 2e-7, ample = 1e-3, least_run_share = 1e-2;
  double count = 0, errors = 0, by_gains = 0, by_offsets = 0;
  for (const moments& group : groups) {
    if (group.yy < least_run_share * group.xx) return true;
    count += group.count;
    errors += group.ee;
    if (group.xx > 0) by_gains += squared(group.xe) / group.xx;
    if (group.ww > 0) by_offsets += squared(group.we) / group.ww;
  }
  return errors - std::max(by_gains, by_offsets) < ample * errors && rounding * errors > count * squared(noise);
}

}  // namespace

loaded_tensor on_host(const tensor_view& tensor, stream on) {
  const tensor_view ready = ready_to_read("explain", tensor, on);
  if (!ready.device().is_gpu()) return {ready, nullptr};
  constexpr std::int64_t part = 1 << 20;
  const int bits = info(ready.type()).bits;
  const auto bytes = std::make_shared<std::vector<unsigned char>>(ready.size_bytes());
  host_pieces pieces(ready, part, on);
  for (std::int64_t first = 0; first < ready.size(); first += part) {
    const tensor_view piece = pieces.from(first);
    std::memcpy(bytes->data() + first * bits / 8, piece.data(), piece.size_bytes());
  }
  tensor_view copy = tensor_view(bytes->data(), ready.type(), ready.shape()).on(device::host());
  for (int axis = 0; axis < ready.rank(); ++axis) {
    if (!ready.axis_name(axis).empty()) copy = copy.named(axis, ready.axis_name(axis));
  }
  return {copy, bytes};
}

failed_pair::failed_pair(const tensor_view& reference_view, const tensor_view& run_view, circumstances known)
    : on(known.on),
      reference(place_beside(reference_view, run_view, on)),
      run(place_beside(run_view, reference_view, on)),
      scale(reference.view, run.view, std::move(known.excluded), on),
      sweeper(sweeper_for(scale.pair(), run.view.device(), on)),
      earlier(std::move(known.earlier)),
      shape(reference_view.shape()),
      size(reference_view.size()),
      cuts(slicings_of(shape)) {
  for (const std::int64_t length : shape) {
    if (length > 1) width = length;
  }
  const sweep::peak_grid cells = cells_of(scale.pair());
  sweep::profile found = sweeper->survey(cuts, cells);
  const bool lost_errors =
      found.is_rough && found.sums.all.level() < least_rough_error && std::ranges::any_of(found.peaks, has_error);
  sums = lost_errors ? sweeper->sum_slices({}, cuts) : std::move(found.sums);
  may_need_digits_ = found.is_rough && !lost_errors;
  values = found.values;
  noise = std::clamp(known.noise == 0 ? noise_of_formats(*this) : known.noise, least_noise, most_noise);
  draw_map(*this, cells, found.peaks);
  probes = worst;
  for (const element& each : at(scattered(size, probes_scattered))) probes.push_back(each);
  sample = at(scattered(size, sample_size));
}

failed_pair::~failed_pair() = default;

const sweep::tally<moments>& failed_pair::sums_for_fits() const {
  if (std::exchange(may_need_digits_, false)) {
    const auto lack = [&](const std::vector<moments>& groups) { return lack_digits(groups, noise); };
    if (lack({sums.all}) || std::ranges::any_of(sums.slices, lack)) exact_sums_ = sweeper->sum_slices({}, cuts);
  }
  return exact_sums_ ? *exact_sums_ : sums;
}

std::vector<element> failed_pair::at(const indices& flats) const { return sweeper->pick(flats); }

}  // namespace kernelscope::diagnose
