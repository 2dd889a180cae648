#include "diff/explain/decoded_pair.hpp"

#include <numeric>
#include <utility>

#include "diff/measure/differences.hpp"
#include "diff/measure/measure.hpp"
#include "diff/measure/precision.hpp"

namespace kernelscope::diagnose {
namespace {

/// Three floats are held for each, which makes 200 MB.
constexpr std::int64_t most_elements = 1 << 24;

std::int64_t worst_element(const operands& pair) {
  if (!is_floating(pair.run.type)) return find_differences(pair).first;
  return measure(pair).worst_row_index * pair.columns;
}

/// Narrows the leading axes around an element until the rest fits.
void crop(decoded_pair& held, std::int64_t around) {
  const dims index = unravel(around, held.shape);
  for (int axis = 0; held.reference.size() > most_elements; ++axis) {
    const std::int64_t length = held.shape[axis];
    const std::int64_t kept = std::max<std::int64_t>(most_elements / (held.reference.size() / length), 1);
    held.origin[axis] = std::clamp<std::int64_t>(index[axis] - kept / 2, 0, length - kept);
    held.reference = held.reference.slice(axis, held.origin[axis], held.origin[axis] + kept);
    held.run = held.run.slice(axis, held.origin[axis], held.origin[axis] + kept);
  }
  held.shape = held.reference.shape();
}

}  // namespace

decoded_pair::decoded_pair(const tensor_view& whole_reference, const tensor_view& whole_run, circumstances known)
    : context(std::move(known)),
      whole(whole_reference, whole_run, context.excluded),
      reference(whole_reference),
      run(whole_run),
      shape(whole.shape),
      origin(unravel(0, shape)),
      part_(whole) {
  if (whole.size > most_elements) {
    crop(*this, worst_element(whole));
    exclusion moved = context.excluded;
    moved.first = first = ravel(origin, whole.shape);
    part_ = operands(reference, run, moved);
  }
  size = part_.size;
  columns = part_.columns;
  x.reserve(size);
  y.reserve(size);
  weight.reserve(size);
  const local_scale scale(part_);
  row_reader reader(part_, true);
  for (std::int64_t index = 0; index < part_.rows; ++index) {
    const row decoded = reader.read(index);
    const cpu::row_input& values = decoded.values;
    nonfinite_errors += decoded.nonfinite_errors;
    x.insert(x.end(), values.reference, values.reference + values.count);
    y.insert(y.end(), values.run, values.run + values.count);
    const double row_scale = scale.of_row(decoded);
    for (std::int64_t i = 0; i < values.count; ++i) {
      const double own = values.reference[i];
      weight.push_back(
          static_cast<float>(1 / std::sqrt(own * own + row_scale * row_scale * scale.squared_columns()[i])));
    }
  }
  error = misfit([&](std::int64_t i) { return x[i]; });
  // The values are held as floats, so nothing finer than their rounding can be told apart.
  noise = std::max(context.noise, stored_precision(dtype::f32).noise / 16);
  if (context.noise == 0)
    noise = std::max(noise, inferred_precision(reference.type(), run.type(), measure(part_)).noise);
}

dims decoded_pair::index_of(std::int64_t flat) const {
  dims index = unravel(flat, shape);
  for (int axis = 0; axis < index.size(); ++axis) index[axis] += origin[axis];
  return index;
}

std::vector<slicing> decoded_pair::slicings() const {
  std::vector<slicing> all;
  std::int64_t inner = size;
  for (int axis = 0; axis < shape.size(); ++axis) {
    inner /= shape[axis];
    if (shape[axis] > 1) all.push_back({axis, shape[axis], inner});
  }
  if (all.size() > 2) all.push_back({slicing::no_axis, size / all.back().length, all.back().length});
  return all;
}

bool decoded_pair::is_noise(double left) const { return left < std::max(3 * noise, 0.08 * std::min(error, 1.0)); }

bool decoded_pair::is_moved(const std::function<std::int64_t(std::int64_t)>& source) const {
  constexpr std::int64_t samples = 2048;
  double left = 0, unmoved = 0;
  std::int64_t count = 0;
  for (const std::int64_t i : scattered(size, samples)) {
    const std::int64_t from = source(i);
    if (from < 0 || from == i) continue;
    const double miss = (y[i] - x[from]) * weight[from], stay = (y[i] - x[i]) * weight[from];
    left += miss * miss;
    unmoved += stay * stay;
    ++count;
  }
  const double allowed = std::max(4 * noise, 0.05);
  return count > 0 && left < 0.2 * unmoved && left < allowed * allowed * static_cast<double>(count);
}

std::vector<std::int64_t> scattered(std::int64_t size, std::int64_t count) {
  std::vector<std::int64_t> indices(std::min(size, count));
  if (size <= count) {
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  std::uint64_t state = 0;
  for (std::int64_t& index : indices) {
    // Knuth's multiplier for a 64-bit linear congruential generator, whose high bits are the good ones.
    state = state * 6364136223846793005U + 1442695040888963407U;
    index = static_cast<std::int64_t>((state >> 8 ^ state >> 40) % static_cast<std::uint64_t>(size));
  }
  return indices;
}

}  // namespace kernelscope::diagnose
