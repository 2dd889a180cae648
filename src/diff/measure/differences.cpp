#include "diff/measure/differences.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t batch = 1024;
constexpr std::int64_t scan_elements = 1 << 19;

bool is_long_integer(dtype type) { return type == dtype::i64 || type == dtype::u64; }

/// For two elements that are equal as doubles: by how much this one was rounded on the way.
std::int64_t rounding_of(dtype type, std::uint64_t code) {
  if (!is_long_integer(type)) return 0;
  const double rounded = decode(type, code);
  // The subtraction wraps, as does the one value that rounds up past the type's range.
  if (rounded >= 0x1p64) return static_cast<std::int64_t>(code);
  const std::uint64_t kept = rounded < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(rounded))
                                         : static_cast<std::uint64_t>(rounded);
  return static_cast<std::int64_t>(code - kept);
}

bool same_bytes(const operands& pair, std::int64_t first, std::int64_t count) {
  const layout &x = pair.reference, &y = pair.run;
  const std::int64_t bytes = x.bits / 8;
  return x.type == y.type && bytes > 0 && x.is_contiguous() && y.is_contiguous() &&
         std::memcmp(x.data + first * bytes, y.data + first * bytes, count * bytes) == 0;
}

differences scan(const operands& pair, std::int64_t begin, std::int64_t end) {
  const bool may_round = is_long_integer(pair.reference.type) || is_long_integer(pair.run.type);
  differences found;
  double x[batch], y[batch];
  for (std::int64_t first = begin; first < end; first += batch) {
    const std::int64_t count = std::min(batch, end - first);
    if (same_bytes(pair, first, count)) continue;
    cpu::decode(pair.reference, first, count, x);
    cpu::decode(pair.run, first, count, y);
    if (!may_round && std::memcmp(x, y, count * sizeof(double)) == 0) continue;
    for (std::int64_t i = 0; i < count; ++i) {
      const bool same =
          may_round ? same_value(pair, first + i) : x[i] == y[i] || (std::isnan(x[i]) && std::isnan(y[i]));
      if (same || pair.excluded.holds(first + i)) continue;
      if (found.count++ == 0) found.first = first + i;
      if (const double step = std::abs(y[i] - x[i]); std::isfinite(step)) found.largest = std::max(found.largest, step);
    }
  }
  return found;
}

}  // namespace

bool same_value(const operands& pair, std::int64_t flat) {
  const std::uint64_t x_code = pair.reference.code_at(flat), y_code = pair.run.code_at(flat);
  const double x = decode(pair.reference.type, x_code), y = decode(pair.run.type, y_code);
  if (x != y) return std::isnan(x) && std::isnan(y);
  return rounding_of(pair.reference.type, x_code) == rounding_of(pair.run.type, y_code);
}

differences find_differences(const operands& pair) {
  std::vector<differences> parts(ceil_div(pair.size, scan_elements));
  cpu::parallel_for(std::ssize(parts), [&](std::int64_t chunk) {
    parts[chunk] = scan(pair, chunk * scan_elements, std::min(pair.size, (chunk + 1) * scan_elements));
  });
  differences all;
  for (const differences& part : parts) {
    if (all.count == 0) all.first = part.first;
    all.count += part.count;
    all.largest = std::max(all.largest, part.largest);
  }
  return all;
}

}  // namespace kernelscope::diagnose
