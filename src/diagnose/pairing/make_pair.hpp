#pragma once

#include <optional>

#include "diagnose/pairing/settle.hpp"

namespace kernelscope::diagnose::lineup {

/// Nothing for tensors that belong together and yet cannot be compared: a summary of a shard, or partial sums of which
/// only some were chosen for recording.
std::optional<tensor_pair> make_pair(const unit& one, const settlement& settled, probe& values);

}  // namespace kernelscope::diagnose::lineup
