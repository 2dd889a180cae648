#include "backend/produce.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/gather.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/elementwise_ops/in_range.hpp"
#include "backend/elementwise_ops/store.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::cpu {
namespace {

constexpr std::int64_t task_units = 1 << 17;
/// What is decoded at a time stays in the L1 cache.
constexpr std::int64_t values_per_batch = 2048;

unsigned char* address_of(const layout& contiguous, std::int64_t flat) {
  return const_cast<unsigned char*>(contiguous.data) + flat * (contiguous.bits / 8);
}

template <dtype To, class Code>
void convert_through_float(const layout& destination, const elementwise_ops::conversion& elements, std::int64_t first,
                           std::int64_t end) {
  const float limit = elementwise_ops::largest_value(To);
  float values[values_per_batch];
  for (; first < end; first += values_per_batch) {
    const std::int64_t count = std::min(values_per_batch, end - first);
    decode(elements.source, first, count, values);
    unsigned char* out = address_of(destination, first);
    int outliers = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      elementwise_ops::store_as<Code>(out + i * sizeof(Code), elementwise_ops::encode_in_range<To>(values[i]));
      outliers += std::abs(values[i]) <= limit ? 0 : 1;
    }
    for (std::int64_t i = 0; outliers > 0 && i < count; ++i) {
      if (std::abs(values[i]) <= limit) continue;
      elementwise_ops::store_as<Code>(out + i * sizeof(Code),
                                      elementwise_ops::encode_result(To, values[i], elements.rule));
    }
  }
}

/// False if it has no faster way than one element at a time.
bool convert_quickly(const layout& destination, const elementwise_ops::conversion& elements, std::int64_t first,
                     std::int64_t end) {
  if (!destination.is_contiguous() || destination.bits < 8) return false;
  if (elements.source.type == destination.type && elements.rule == overflow::nonfinite) {
    if (elements.source.data == destination.data && elements.source.is_contiguous()) return true;
    gather(elements.source, first, end - first, address_of(destination, first));
    return true;
  }
  if (!fits_float(elements.source.type)) return false;
  return visit(destination.type, [&](auto to) {
    if constexpr (elementwise_ops::has_fast_conversion(to)) {
      constexpr int bits = info(to).bits;
      using code = std::conditional_t<bits == 8, std::uint8_t, std::conditional_t<bits == 16, std::uint16_t, unsigned>>;
      convert_through_float<to, code>(destination, elements, first, end);
    }
    return elementwise_ops::has_fast_conversion(to);
  });
}

}  // namespace

void produce(const layout& destination, const elementwise_op& elements) {
  const std::int64_t units = elementwise_ops::unit_count(destination);
  parallel_for(ceil_div(units, task_units), [&](std::int64_t task) {
    const std::int64_t first = task * task_units, end = std::min(units, first + task_units);
    const auto* conversion = std::get_if<elementwise_ops::conversion>(&elements);
    if (conversion != nullptr && convert_quickly(destination, *conversion, first, end)) return;
    const auto store_all = [&](const auto& each) {
      for (std::int64_t unit = first; unit < end; ++unit) elementwise_ops::store_unit(destination, each, unit);
    };
    std::visit(store_all, elements);
  });
}

}  // namespace kernelscope::cpu
