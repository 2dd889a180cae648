#pragma once

#include <optional>
#include <string>

#include "kernelscope/load.hpp"

namespace kernelscope::diagnose::weights {

/// The attribute of a tensor that `read` dequantises. It names the format.
inline constexpr const char* quantization_key = "quantization";

/// What a GGUF file says that its model is, such as "llama". Empty for any other set.
std::string architecture_of(const tensor_set& set);

/// A whole number in a GGUF file's settings, by its key less the architecture: "attention.head_count".
std::optional<std::int64_t> gguf_setting(const tensor_set& set, const std::string& key);

/// Whether two sets are a model's weights, and not the tensors of a run: one is a GGUF model, or each is the model
/// that a config.json describes.
bool are_checkpoints(const tensor_set& reference, const tensor_set& run);

/// The weights that a set stands for: with the other parts of a split GGUF file, and with codes of 8 bits times their
/// scales.
tensor_set whole_checkpoint(const tensor_set& set);

}  // namespace kernelscope::diagnose::weights
