#pragma once

#include <string>
#include <string_view>

namespace kernelscope::io {

/// A file that is written under a hidden name, and takes its own at `commit`. Without that, nothing is left of it.
class output_file {
 public:
  /// `operation` is for messages.
  output_file(const char* operation, const std::string& path);
  ~output_file();
  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  const char* operation_;
  std::string path_, hidden_path_;
  int descriptor_ = -1;
};

}  // namespace kernelscope::io
