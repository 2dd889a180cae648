#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/torch_tensor.hpp"

namespace kernelscope::io {

/// What the saving process held of a DTensor or a ShardedTensor, marked as shards.hpp asks unless it is all of it.
/// Nothing if the value is neither. Throws `no_tensors` if the values cannot be read.
std::optional<std::vector<stored_tensor>> as_shards(const std::string& name, const pickled& value,
                                                    const torch_archive& archive);

}  // namespace kernelscope::io
