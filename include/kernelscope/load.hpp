#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernelscope/view.hpp"

namespace kernelscope {

/// A view of host memory, and what keeps that memory alive.
struct loaded_tensor {
  tensor_view view;
  std::shared_ptr<const void> owner;
};

/// One tensor of a file. Its values are not touched until `read` is called.
///
/// A complex tensor has a last axis of 2, for the real and the imaginary part, and the attribute "complex".
struct stored_tensor {
  std::string name;
  dtype type = dtype::f32;
  dims shape;
  /// The rank of the process that wrote it, in a dump of several.
  std::optional<int> rank;
  /// What else the file says of it, such as "step" and "source".
  std::map<std::string, std::string> attributes;
  /// Maps the values where the format allows it, and decodes them otherwise. The view may be strided, and need not be
  /// aligned. Safe to call from several threads, and after the set is gone.
  std::function<loaded_tensor()> read;
};

/// The tensors of a file, a trace or a folder.
struct tensor_set {
  std::string path;
  /// "trace", "safetensors", "npy", "npz", "torch", "gguf", "text", "raw", "sglang", "tensorrt-llm", "flashinfer",
  /// "transformers", "onnx", "polygraphy" or "folder".
  std::string format;
  /// Rank by rank. In the order in which the program stored them if `ordered`; otherwise by file and name, with numbers
  /// sorted by value.
  std::vector<stored_tensor> tensors;
  bool ordered = false;
  /// What the file says of itself as a whole.
  std::map<std::string, std::string> attributes;
  /// What a person must know before trusting the set: skipped files, lost tensors, a run that was cut short.
  std::vector<std::string> warnings;
};

/// For files that do not describe themselves.
struct load_options {
  std::optional<dtype> type{};
  std::optional<dims> shape{};
};

/// Opens a file or folder, choosing the reader by content. Throws, with the file and the cause, if it cannot.
tensor_set load(const std::string& path, const load_options& options = {});

}  // namespace kernelscope
