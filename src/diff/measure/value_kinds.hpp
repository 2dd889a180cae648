#pragma once

#include "diff/measure/rows.hpp"

// What the values of a float tensor are, whatever its dtype says.

namespace kernelscope::diagnose {

/// Whether both sides hold only whole numbers that their dtypes store exactly, such as ids or counts kept in f32.
bool holds_integers(const operands& pair);

/// Whether a sample of an f64 tensor holds f32 values, exactly or as nine decimal digits give them.
bool holds_widened_f32(const layout& values);

/// Whether a sample holds only one value. Its bits then say nothing of how it was rounded.
bool is_constant(const layout& values);

}  // namespace kernelscope::diagnose
