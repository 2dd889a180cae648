#include "kernelscope/fill.hpp"

#include <cmath>

#include "core/format.hpp"
#include "core/poison.hpp"
#include "tensor/writer.hpp"

namespace kernelscope {

void fill(const tensor_view& destination, double value, stream on) {
  writer("fill", destination, {}, on).write(elementwise_ops::constant{encode(destination.type(), value)});
}

void fill_poison(const tensor_view& destination, stream on) {
  writer("fill_poison", destination, {}, on).write(elementwise_ops::constant{poison_code(destination.type())});
}

void fill_uniform(const tensor_view& destination, double low, double high, std::uint64_t seed, stream on) {
  const dtype type = destination.type();
  const bool whole = !is_floating(type);
  // Beyond 2^53 the bounds themselves could not name every whole number.
  const double reach = whole ? 0x1p53 : INFINITY;
  const double lowest = type == dtype::boolean ? 0 : decode(type, encode(type, -reach, overflow::saturate));
  const double highest = decode(type, encode(type, reach, overflow::saturate));
  const double first = whole ? std::ceil(low) : low, last = whole ? std::floor(high) : high;
  if (!(lowest <= first && first <= last && last <= highest)) {
    fail("fill_uniform", "{} to {} for {}; expected a rising range{} within {} to {}", low, high, info(type).name,
         whole ? " that holds a whole number," : "", lowest, highest);
  }
  writer("fill_uniform", destination, {}, on).write(elementwise_ops::uniform{seed, first, last});
}

void fill_normal(const tensor_view& destination, double mean, double stddev, std::uint64_t seed, stream on) {
  if (!std::isfinite(mean) || !std::isfinite(stddev) || stddev < 0) {
    fail("fill_normal", "mean {} and stddev {}; expected finite numbers, and a stddev of 0 or more", mean, stddev);
  }
  writer("fill_normal", destination, {}, on).write(elementwise_ops::normal{seed, mean, stddev});
}

}  // namespace kernelscope
