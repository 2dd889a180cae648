#pragma once

#include <cstdint>
#include <string>

#include "kernelscope/codec.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

/// A view as loops and kernels see it: no axes of length one, and neighbours merged where no gap lies between them.
/// It keeps the view's row-major order and has at least one axis. A "flat index" counts elements in that order.
struct layout {
  const unsigned char* data = nullptr;
  std::int64_t size = 0;
  std::int64_t shape[max_rank] = {};
  std::int64_t strides[max_rank] = {};
  int rank = 1;
  int bits = 0;
  int bit_offset = 0;
  dtype type = dtype::f32;

  KS_HOST_DEVICE bool is_contiguous() const { return rank == 1 && strides[0] == 1; }

  /// The distance in elements from `data` to the element at a flat index.
  KS_HOST_DEVICE std::int64_t offset_of(std::int64_t flat) const {
    std::int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      const std::int64_t outer = flat / shape[axis];
      offset += (flat - outer * shape[axis]) * strides[axis];
      flat = outer;
    }
    return offset + flat * strides[0];
  }

  /// Reads no byte outside the element, which need not be aligned.
  KS_HOST_DEVICE std::uint64_t code_at_offset(std::int64_t offset) const {
    switch (bits) {
      case 8:
        return data[offset];
      case 16:
        return load<std::uint16_t>(offset);
      case 32:
        return load<std::uint32_t>(offset);
      case 64:
        return load<std::uint64_t>(offset);
      default:
        const std::int64_t bit = bit_offset + offset * bits;
        const int shift = static_cast<int>(bit & 7);
        const unsigned high = shift + bits > 8 ? data[(bit >> 3) + 1] : 0U;
        return (data[bit >> 3] | high << 8) >> shift & detail::low_bits(bits);
    }
  }

  KS_HOST_DEVICE std::uint64_t code_at(std::int64_t flat) const { return code_at_offset(offset_of(flat)); }

 private:
  template <class Code>
  KS_HOST_DEVICE Code load(std::int64_t offset) const {
    const unsigned char* address = data + offset * static_cast<std::int64_t>(sizeof(Code));
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
    // On a device the copy below goes byte by byte.
    if (reinterpret_cast<std::uintptr_t>(address) % sizeof(Code) == 0) return *reinterpret_cast<const Code*>(address);
#endif
    Code code;
    __builtin_memcpy(&code, address, sizeof code);
    return code;
  }
};

layout collapse(const tensor_view& tensor);

struct layout_pair {
  layout first, second;
};

/// For two views of one shape: merges only the axes that both allow, so the layouts have one shape too.
layout_pair collapse(const tensor_view& first, const tensor_view& second);

/// The order of axes, widest stride first, in which a row-major walk moves through memory most directly.
dims memory_order(const tensor_view& tensor);

/// Keeps every offset, counted in bits, within 63 bits.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 56;

/// Why no view can have the shape. Empty if one can.
std::string shape_problem(const dims& shape);

/// Of a shape that has no problem.
std::int64_t element_count(const dims& shape);

/// Throws for a shape that no view can have.
dims row_major_strides(const dims& shape);

/// The index along each axis of a flat index.
dims unravel(std::int64_t flat, const dims& shape);

/// The inverse of `unravel`.
std::int64_t ravel(const dims& index, const dims& shape);

}  // namespace kernelscope
