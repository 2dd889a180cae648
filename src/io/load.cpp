#include "kernelscope/load.hpp"

#include <algorithm>

#include "io/dumps/folder.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/listing.hpp"
#include "io/dumps/trace_folder.hpp"
#include "io/file.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"
#include "io/unchanged.hpp"
#include "kernelscope/detail/files.hpp"

namespace kernelscope {
namespace {

tensor_set load_any(const std::string& path, const load_options& options) {
  if (path.empty()) io::refuse("the path is empty");
  if (io::is_trace_folder(path)) return io::load_trace_folder(path);
  if (io::is_folder(path)) return io::load_folder(path, options);
  io::refuse_debugger_tree(path);
  tensor_set set = io::within(path, [&] { return io::read_file(io::open_file(path), options); });
  io::revise_dumped_file(set);
  if (set.tensors.size() == 1 && set.tensors[0].name.empty()) {
    set.tensors[0].name = io::without_extension(io::file_name(path));
  }
  if (const auto mark = io::find_part(io::without_extension(path)); mark && mark->parts > 1) {
    set.warnings.push_back(
        formatted("{}: this is one of {} parts; name its folder to read them all", printable(path), mark->parts));
  }
  return set;
}

/// From the first element to the last, so that the strides hold for a copy too. No reader gives a negative stride.
std::uint64_t spanned_bytes(const tensor_view& values) {
  std::uint64_t elements = 1;
  for (int axis = 0; axis < values.rank(); ++axis) elements += (values.shape()[axis] - 1) * values.strides()[axis];
  return (elements * info(values.type()).bits + 7) / 8;
}

loaded_tensor copy_of(const loaded_tensor& stored) {
  const tensor_view& values = stored.view;
  if (values.size() == 0) return stored;
  const io::heap_bytes copy(spanned_bytes(values));
  std::copy_n(static_cast<const char*>(values.data()), copy.held().bytes.size(), copy.data());
  const tensor_view copied(copy.held().bytes.data(), values.type(), values.shape(), values.strides());
  return {copied.on(device::host()), copy.held().owner};
}

}  // namespace

tensor_set load(const std::string& path, const load_options& options) {
  return io::while_unchanged([&] { return load_any(path, options); });
}

loaded_tensor detail::read_copy(const stored_tensor& tensor) {
  return io::while_unchanged([&] { return copy_of(tensor.read()); });
}

}  // namespace kernelscope
