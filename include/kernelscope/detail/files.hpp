#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the commands and the Python module share of reading and writing files. `operation` is for messages.

namespace kernelscope {

struct loaded_tensor;
struct stored_tensor;

namespace detail {

/// A tensor's values in memory of their own, which no later change to the file can reach.
loaded_tensor read_copy(const stored_tensor& tensor);

/// Throws if a page at `path` would replace one of the inputs, or any other file that is not a page.
void check_page_path(const char* operation, const std::string& path, const std::vector<std::string>& inputs);

/// If this throws, an earlier file at `path` is as it was. Links are followed, and a pipe or a device will do too.
void write_file(const char* operation, const std::string& path, std::string_view bytes);

}  // namespace detail
}  // namespace kernelscope
