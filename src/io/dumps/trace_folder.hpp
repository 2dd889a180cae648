#pragma once

#include <optional>
#include <string>

#include "kernelscope/load.hpp"
#include "kernelscope/summarize.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::io {

/// Whether the folder has rankN/ folders of numbered safetensors files, or is one of them.
bool is_trace_folder(const std::string& path);

/// Rank by rank, each in execution order. Whatever is missing from the trace gets a warning.
tensor_set load_trace_folder(const std::string& path);

/// For one file of a trace, read as safetensors. Refuses a later version of the format.
void apply_trace_metadata(tensor_set& file);

/// What watch mode recorded in place of a tensor, whose `read` throws. It covers the valid rows, and has no indices.
std::optional<summary> stored_summary(const stored_tensor& tensor);

}  // namespace kernelscope::io
