#pragma once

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
