#pragma once

#include <cstdint>
#include <string>

#include "kernelscope/codec.hpp"

namespace kernelscope {

/// One element of any dtype, kept exactly. It converts to `double`; for a 64-bit integer, cast `code`.
struct scalar {
  dtype type = dtype::f64;
  std::uint64_t code = 0;

  operator double() const { return decode(type, code); }
};

/// Integers in full. Floats as short text that reads back to the same code; "nan", "inf" and "-0" included.
std::string to_string(scalar value);

}  // namespace kernelscope
