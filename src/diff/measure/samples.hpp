#pragma once

#include <cstdint>
#include <vector>

#include "diff/measure/rows.hpp"

// Which elements `operands` and `local_scale` look at, so that only those need to be fetched from a device.

namespace kernelscope::diagnose {

/// Flat indices.
struct sampled_places {
  std::vector<std::int64_t> reference, run;
};

/// Tensors of just these elements have the same fills and the same prescale as the whole ones.
sampled_places places_for_operands(std::int64_t size, dtype reference_type);

/// `choose_rows` looks at so many elements at the start of each row of the reference.
inline constexpr std::int64_t hashed_elements = 4;

/// The rows that the local scale comes from: the same ones, in whatever order the tensor holds them.
std::vector<std::int64_t> choose_rows(const operands& pair);

}  // namespace kernelscope::diagnose
