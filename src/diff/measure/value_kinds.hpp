#pragma once

// What the values of a float tensor are, whatever its dtype says.

#include <optional>

#include "diff/measure/precision.hpp"
#include "diff/measure/rows.hpp"

namespace kernelscope::diagnose {

/// Whether both sides hold only whole numbers that their dtypes store exactly, such as ids or counts kept in f32.
bool holds_integers(const operands& pair);

/// Whether a sample of an f64 tensor holds f32 values, exactly or as nine decimal digits give them.
bool holds_widened_f32(const layout& values);

/// Whether a sample holds only one value. Its bits then say nothing of how it was rounded.
bool is_constant(const layout& values);

/// The narrow format that one side was quantised to and back from, with a scale for each row or group, if the other
/// side was not. `roundoff` is that of storing the result. With the `magnitude` of a typical row, the noise of an
/// integer grid is measured.
std::optional<precision> find_grid(const operands& pair, double roundoff, double magnitude = 0);

}  // namespace kernelscope::diagnose
