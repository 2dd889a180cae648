#pragma once

#include <memory>
#include <optional>

#include "io/opened_file.hpp"
#include "io/source.hpp"

namespace kernelscope::io {

/// All of the file. Unset if it must be copied instead: its file system cannot map, or too many files are mapped.
std::optional<held_bytes> map_file(int descriptor, const std::shared_ptr<opened_file>& file);

/// Takes these bytes of a mapped file out of the process's resident memory. They stay in the page cache, and can be
/// read as before. It does nothing to other memory, or to a few pages. The caller holds the bytes.
void release_pages(std::string_view bytes);

/// Reading a mapping past the end of a file that has shrunk raises SIGBUS. While a guard lives, such a read of a file
/// that has watchers gives zeros and sets its `lost_pages`. Every other SIGBUS goes to the program's own handler, which
/// is back in place when the last guard ends.
class bus_error_guard {
 public:
  bus_error_guard();
  ~bus_error_guard();
  bus_error_guard(const bus_error_guard&) = delete;
  bus_error_guard& operator=(const bus_error_guard&) = delete;
};

/// Whether that has ever happened in this process.
bool any_file_lost_pages();

}  // namespace kernelscope::io
