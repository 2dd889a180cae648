#pragma once

#include <optional>

#include "kernelscope/load.hpp"

namespace kernelscope::diagnose {

/// Each stage of a pipeline is a model of its own, so what it takes and gives has the names of the whole model's input
/// and output. Those would pass for replicas. This is a copy of the set in which the tensors that go from stage to
/// stage have names such as "stage0:output", or nothing if the ranks are no pipeline or have no edges.
std::optional<tensor_set> with_stage_ends_renamed(const tensor_set& set);

}  // namespace kernelscope::diagnose
