#pragma once

#include <string>
#include <string_view>

#include "io/data_files.hpp"
#include "io/omissions.hpp"
#include "io/source.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// These take an encoded TensorProto. The location is empty unless its values are in another file.
std::string_view onnx_tensor_name(std::string_view message);
std::string_view onnx_data_location(std::string_view message);

/// Gathers the tensors of one ONNX file.
class onnx_tensors {
 public:
  explicit onnx_tensors(const source_ptr& file);

  /// All of the file. The messages that `add` takes must lie in it.
  std::string_view bytes() const { return held_.bytes; }

  void add(const std::string& name, std::string_view message);
  void leave_out(std::string_view name, std::string_view cause) { left_out_.add(name, cause); }
  void count_unread(std::uint64_t bytes) { unread_ += bytes; }

  /// In the order in which they were added.
  tensor_set finish();

 private:
  source_ptr file_;
  held_bytes held_;
  tensor_set set_;
  data_files external_;
  omissions left_out_;
  std::uint64_t unread_ = 0;
};

}  // namespace kernelscope::io
