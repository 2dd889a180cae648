#pragma once

#include <cstddef>
#include <cstdint>

// What the capture reads of ggml's structs, as they have been since November 2024. Later fields are left out.
// `library` checks this against the ggml that is running, before any of the program's tensors is read.

namespace kernelscope::ggml {

inline constexpr int most_axes = 4, most_sources = 10;
inline constexpr std::int32_t input_flag = 1;
/// Builds that have this flag skip the nodes that lack it.
inline constexpr std::int32_t compute_flag = 16;

/// `ggml_tensor`. Axis 0 is the one that varies fastest.
struct tensor {
  int type;
  void* buffer;
  std::int64_t lengths[most_axes];
  std::size_t byte_strides[most_axes];
  int op;
  std::int32_t op_parameters[16];
  std::int32_t flags;
  const tensor* sources[most_sources];
  /// The tensor that owns the memory, which is never a view itself.
  const tensor* view_source;
  std::size_t view_offset;
  void* data;
  /// Ends with a NUL. A build may choose a longer array.
  char name[64];
};

/// `ggml_cgraph`.
struct compute_graph {
  int capacity, node_count, leaf_count;
  const tensor* const* nodes;
  void *gradients, *gradient_sums;
  const tensor* const* leaves;
};

/// `ggml_object`, which stands before each tensor and graph in a context's memory.
struct alignas(16) object_header {
  static constexpr int graph_type = 1;

  /// Of what follows this header, from the start of the context's memory.
  std::size_t offset;
  std::size_t size;
  const object_header* next;
  int type;
};

}  // namespace kernelscope::ggml
