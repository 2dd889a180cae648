#pragma once

#include <optional>

#include "diff/align/choose_arrangements.hpp"

namespace kernelscope::diagnose::match {

/// Nothing for tensors that belong together and yet cannot be compared: a summary of a shard, or partial sums of which
/// only some were chosen for recording.
std::optional<tensor_pair> make_pair(const unit& one, const chosen_arrangement& settled, probe& values);

}  // namespace kernelscope::diagnose::match
