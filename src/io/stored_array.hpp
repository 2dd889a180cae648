#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/source.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::io {

struct element_type {
  dtype type = dtype::f32;
  /// An element is two of `type`. The tensor gets a last axis of 2: the real part, then the imaginary one.
  bool complex = false;
  bool big_endian = false;

  int bits() const { return info(type).bits * (complex ? 2 : 1); }
};

/// Where a tensor's elements lie in a source, as a file claims it. Nothing here is trusted yet.
struct stored_array {
  source_ptr from;
  /// In bytes, to the first element.
  std::uint64_t offset = 0;
  element_type element;
  dims shape;
  /// In elements, and not negative. Row-major if absent.
  std::optional<dims> strides;
  /// The bytes from `offset` that belong to this tensor. The rest of the source if absent.
  std::optional<std::uint64_t> room;
  bool negated = false;
  bool conjugated = false;
  /// Elements under a byte have a whole byte each, as in ml_dtypes. Only for an array with no gaps.
  bool one_per_byte = false;
};

/// Refuses a length past 2^63, and more than `max_rank` axes.
void append_axis(dims& shape, std::uint64_t length);

/// Refuses a shape that no view can have.
std::uint64_t checked_count(const dims& shape);

/// The bytes that so many elements fill once packed.
std::uint64_t packed_bytes(const dims& shape, const element_type& element);

dims column_major_strides(const dims& shape);

/// Refuses an array that reaches outside its room. Reading it copies nothing, unless bytes or signs must change.
stored_tensor describe(std::string name, stored_array array);

}  // namespace kernelscope::io
