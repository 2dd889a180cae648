#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "core/layout.hpp"
#include "kernelscope/buffer.hpp"

/// The codes of a host tensor, in row-major order.
inline std::vector<std::uint64_t> codes_of(const kernelscope::tensor_view& tensor) {
  const kernelscope::layout elements = kernelscope::collapse(tensor);
  std::vector<std::uint64_t> codes(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) codes[i] = elements.code_at(i);
  return codes;
}

inline std::vector<double> values_of(const kernelscope::tensor_view& tensor) {
  std::vector<double> values;
  for (const std::uint64_t code : codes_of(tensor)) values.push_back(kernelscope::decode(tensor.type(), code));
  return values;
}

/// Random bits. Half of the wide elements get an ordinary size and many trailing zeros, and so often lie on a tie.
inline kernelscope::buffer random_codes(kernelscope::dtype type, const kernelscope::dims& shape, unsigned seed = 1) {
  using kernelscope::dtype;
  kernelscope::buffer result(kernelscope::memory::host, type, shape);
  auto* bytes = static_cast<unsigned char*>(result.data());
  std::mt19937_64 random(seed);
  for (std::int64_t i = 0; i < result.view().size_bytes(); ++i) bytes[i] = random();
  const int bits = kernelscope::info(type).bits;
  for (std::int64_t i = 0; bits >= 32 && i < result.view().size(); i += 2) {
    const std::uint64_t digits = random() >> (38 + random() % 26);
    std::uint64_t code = (digits << random() % (bits - 8)) + random() % 3 - 1;
    if (kernelscope::is_floating(type)) {
      const double size =
          static_cast<double>(digits) * kernelscope::detail::power_of_two(-static_cast<int>(random() % 40));
      code = kernelscope::encode(type, random() % 2 == 0 ? size : -size) + random() % 3 / 2;
    }
    std::memcpy(bytes + i * bits / 8, &code, bits / 8);
  }
  return result;
}

/// Random codes, which begin with those at and beside the limits of every dtype and the ties next to them.
/// There must be room for 1,000.
inline kernelscope::buffer hard_codes(kernelscope::dtype type, std::int64_t count) {
  namespace ks = kernelscope;
  ks::buffer result = random_codes(type, {count});
  std::vector<double> values{0, NAN, INFINITY};
  for (const ks::dtype other : ks::all_dtypes) {
    const std::uint64_t top = ks::encode(other, INFINITY, ks::overflow::saturate);
    const double largest = ks::decode(other, top), step = largest - ks::decode(other, top - 1);
    const double least = ks::decode(other, 1);
    values.insert(values.end(), {largest, largest + step / 2, largest + step, least / 2, least * 0.75, least * 1.5});
  }
  const int bytes = ks::info(type).bits / 8;
  auto* next = static_cast<unsigned char*>(result.data());
  for (const double value : values) {
    for (int variant = 0; variant < 6; ++variant, next += bytes) {
      const std::uint64_t code = ks::encode(type, variant < 3 ? value : -value) + variant % 3 - 1;
      std::memcpy(next, &code, bytes);
    }
  }
  return result;
}
