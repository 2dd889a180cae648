#pragma once

#include <string_view>

#include "io/source.hpp"
#include "kernelscope/load.hpp"

// A format is one file with these two functions, and one row in file.cpp. A reader leaves the name of a lone, unnamed
// tensor empty, and refuses (refusal.hpp) without naming the file. It reports the bytes that it did not account for
// (coverage.hpp).

namespace kernelscope::io {

bool is_safetensors(std::string_view bytes);
tensor_set read_safetensors(const source_ptr& file, const load_options& options);

bool is_shard_index(std::string_view bytes);
tensor_set read_shard_index(const source_ptr& file, const load_options& options);

bool is_npy(std::string_view bytes);
tensor_set read_npy(const source_ptr& file, const load_options& options);

/// Any zip archive that is not PyTorch's.
bool is_npz(std::string_view bytes);
tensor_set read_npz(const source_ptr& file, const load_options& options);

bool is_torch_zip(std::string_view bytes);
tensor_set read_torch_zip(const source_ptr& file, const load_options& options);

bool is_torch_legacy(std::string_view bytes);
tensor_set read_torch_legacy(const source_ptr& file, const load_options& options);

/// The metadata of a distributed checkpoint.
bool is_torch_checkpoint(std::string_view bytes);
tensor_set read_torch_checkpoint(const source_ptr& file, const load_options& options);

bool is_onnx_model(std::string_view bytes);
tensor_set read_onnx_model(const source_ptr& file, const load_options& options);

/// A TensorProto, or a sequence of them.
bool is_onnx_tensor(std::string_view bytes);
tensor_set read_onnx_tensor(const source_ptr& file, const load_options& options);

bool is_polygraphy(std::string_view bytes);
tensor_set read_polygraphy(const source_ptr& file, const load_options& options);

bool is_gguf(std::string_view bytes);
tensor_set read_gguf(const source_ptr& file, const load_options& options);

bool is_text(std::string_view bytes);
tensor_set read_text(const source_ptr& file, const load_options& options);

/// Any bytes can be raw, so this one has no test.
tensor_set read_raw(const source_ptr& file, const load_options& options);

}  // namespace kernelscope::io
