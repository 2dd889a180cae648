#pragma once

#include <cstdint>
#include <optional>

#include "kernelscope/dtype.hpp"

namespace kernelscope::io {

/// One of ggml's tensor types. It is plain, or quantised in blocks.
struct gguf_type {
  std::uint32_t id;
  const char* name;
  std::optional<dtype> plain;
  int block_values = 1;
  int block_bytes = 0;
  void (*decode_block)(const unsigned char* block, float* out) = nullptr;
};

/// Null for an id that ggml did not have when this was written.
const gguf_type* find_gguf_type(std::uint32_t id);

}  // namespace kernelscope::io
