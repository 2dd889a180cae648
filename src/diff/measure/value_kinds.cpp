#include "diff/measure/value_kinds.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/decode.hpp"
#include "diff/explain/decoded_pair.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t samples = 48;

/// It stops at the first fraction, which in most tensors is the first element.
bool is_whole(const layout& values) {
  if (!is_floating(values.type)) return true;
  // A narrow float's large values are whole because they are rounded.
  if (values.bits < 32) return false;
  const double exact_below = std::ldexp(1.0, info(values.type).mantissa_bits + 1);
  constexpr std::int64_t batch = 256;
  double decoded[batch];
  for (std::int64_t first = 0; first < values.size; first += batch) {
    const std::int64_t count = std::min(batch, values.size - first);
    cpu::decode(values, first, count, decoded);
    if (!std::all_of(decoded, decoded + count,
                     [&](double v) { return std::abs(v) < exact_below && v == std::trunc(v); }))
      return false;
  }
  return true;
}

}  // namespace

bool holds_integers(const operands& pair) { return is_whole(pair.run) && is_whole(pair.reference); }

bool holds_widened_f32(const layout& values) {
  constexpr double nine_digits = 5.1e-9;
  constexpr int least_evidence = 8;
  if (values.type != dtype::f64 || is_constant(values)) return false;
  int evidence = 0;
  for (const std::int64_t i : scattered(values.size, samples)) {
    const double value = decode(values.type, values.code_at(i));
    if (value == 0 || !std::isfinite(value)) continue;
    if (!(std::abs(decode(dtype::f32, encode(dtype::f32, value)) / value - 1) < nine_digits)) return false;
    ++evidence;
  }
  return evidence >= std::min<std::int64_t>(least_evidence, std::max<std::int64_t>(values.size, 3));
}

bool is_constant(const layout& values) {
  const std::uint64_t first = values.code_at(0);
  return decode(values.type, first) != 0 && std::ranges::all_of(scattered(values.size, samples), [&](std::int64_t i) {
           return values.code_at(i) == first;
         });
}

}  // namespace kernelscope::diagnose
