#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "capture.hpp"
#include "kernelscope/dtype.hpp"
#include "layout.hpp"

namespace kernelscope::ggml {

/// A function of the program's ggml, which converts to whichever function pointer it initialises.
class function_named {
 public:
  function_named(const program& host, const char* name) : address_(host.find(host.scope, name)) {
    if (address_ == nullptr) throw std::runtime_error(std::string("the program's ggml has no function ") + name);
  }

  template <class Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address_);
  }

 private:
  void* address_;
};

/// The program's own copy of ggml. Operations and types are known by name, because their numbers change.
class library {
 public:
  /// Throws if a function is missing, or if the structs are not as layout.hpp says.
  explicit library(const program& host);

  /// Whether this is that program's ggml. A process may have two.
  bool serves(const program& host) const { return host.find(host.scope, "ggml_init") == init_; }

  /// "MUL_MAT", "GELU"; "NONE" for a leaf.
  std::string op_of(const tensor& node) const { return op_desc_(&node); }
  /// "F16", "Q4_K".
  std::string format_of(const tensor& values) const;
  /// Unset for a quantised type.
  std::optional<dtype> dtype_of(const tensor& values) const;

  /// From the first element to the last, with the gaps between.
  std::size_t span_of(const tensor& values) const { return nbytes_(&values); }
  std::size_t row_bytes(int type, std::int64_t length) const { return row_size_(type, length); }

  bool is_on_host(const tensor& values) const;
  /// False for weights that the CPU backend has rearranged, and cannot give back.
  bool is_readable(const tensor& values) const;
  /// The first `bytes` of its span, from any device.
  void read(const tensor& values, void* to, std::size_t bytes) const { tensor_get_(&values, to, 0, bytes); }

 private:
  void* init_;
  const char* (*op_desc_)(const tensor*);
  const char* (*type_name_)(int);
  std::size_t (*nbytes_)(const tensor*);
  std::size_t (*row_size_)(int, std::int64_t);
  void (*tensor_get_)(const tensor*, void*, std::size_t, std::size_t);
  bool (*buffer_is_host_)(void*);
  const char* (*buffer_name_)(void*);
};

/// The graph that starts with this node, among those of the node's context; null if none does.
const compute_graph* graph_starting_with(const tensor& node);

}  // namespace kernelscope::ggml
