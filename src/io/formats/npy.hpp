#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/stored_array.hpp"

namespace kernelscope::io {

/// From NumPy's text for a dtype, such as "<f4". `stated` says what "V1" is, which ml_dtypes writes for many dtypes.
element_type parse_numpy_dtype(std::string_view descr, std::optional<dtype> stated);

/// One array, as a member of an archive holds it. Only its header is touched.
tensor_set read_npy_array(const source_ptr& file, const load_options& options);

/// Whether NumPy has the dtype. With ml_dtypes that includes bf16.
bool fits_npy(dtype type);

/// All that comes before row-major data.
std::string npy_header(dtype type, const dims& shape);

}  // namespace kernelscope::io
