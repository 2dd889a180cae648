#include "io/formats/readers.hpp"
#include "io/refusal.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {

tensor_set read_raw(const source_ptr& file, const load_options& options) {
  if (!options.type) throw no_tensors("not a known format; if it is raw bytes, give --dtype and --shape");
  const element_type element{*options.type};
  const dims shape = options.shape.value_or(dims{file->size() * 8 / element.bits()});
  const std::uint64_t needed = packed_bytes(shape, element);
  if (needed != file->size()) {
    const char* const name = info(element.type).name;
    if (!options.shape) refuse("its {} bytes are not a whole number of {} values", file->size(), name);
    refuse("too {}: --shape {} of {} needs {} bytes, and the file has {}", needed > file->size() ? "short" : "long",
           to_string(shape), name, needed, file->size());
  }
  return {.path = file->path(), .format = "raw", .tensors = {describe("", {file, 0, element, shape})}};
}

}  // namespace kernelscope::io
