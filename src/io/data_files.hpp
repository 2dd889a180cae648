#pragma once

#include <map>
#include <string>
#include <string_view>

#include "io/coverage.hpp"
#include "io/source.hpp"

namespace kernelscope::io {

/// The files in which a model or a checkpoint keeps its values. Their paths are its own claim, so they must stay inside
/// its folder.
class data_files {
 public:
  struct opened {
    source_ptr content;
    coverage read;
  };

  explicit data_files(std::string owner) : owner_(std::move(owner)) {}

  /// Opens each file once. `relative` starts at the owner's folder.
  opened& open(std::string_view relative);

  void report_unread_bytes(tensor_set& set);

 private:
  std::string owner_;
  std::map<std::string, opened> files_;
};

/// "./a//b" as "a/b".
std::string normal_path(std::string_view path);

}  // namespace kernelscope::io
