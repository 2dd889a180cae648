#pragma once

#include <algorithm>
#include <string_view>

// Parts of a path, as views of it. <filesystem> would allocate for each, 100,000 times over.

namespace kernelscope::io {

inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// With its last slash; empty for a bare name.
inline std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }

/// With its dot; empty if there is none.
inline std::string_view extension_of(std::string_view path) {
  const std::string_view name = file_name(path);
  return name.substr(std::min(name.rfind('.'), name.size()));
}

/// Only an extension that tensor files are known to have comes off: "layers.3.attn" is all name.
inline std::string_view without_extension(std::string_view path) {
  for (const std::string_view known :
       {".safetensors", ".npy", ".npz", ".pt", ".pth", ".ckpt", ".gguf", ".bin", ".raw", ".dat", ".txt", ".csv", ".tsv",
        ".TXT", ".CSV", ".index.json", ".json", ".onnx", ".pb"}) {
    if (path.ends_with(known) && file_name(path) != known) return path.substr(0, path.size() - known.size());
  }
  return path;
}

}  // namespace kernelscope::io
