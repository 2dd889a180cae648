#include "kernelscope/load.hpp"

#include <unistd.h>

#include <algorithm>

#include "io/dumps/folder.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/listing.hpp"
#include "io/dumps/trace_folder.hpp"
#include "io/file.hpp"
#include "io/formats/polygraphy.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"
#include "io/shards.hpp"
#include "io/unchanged.hpp"
#include "kernelscope/detail/files.hpp"

namespace kernelscope {
namespace {

tensor_set load_file(const std::string& path, const load_options& options) {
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

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

tensor_set load_files(const std::string& path, const load_options& options) {
  tensor_set set = io::is_folder(path) ? io::load_folder(path, options) : load_file(path, options);
  io::within(path, [&] { io::join_shards(set); });
  return set;
}

/// "results.json:trt" is one of the runners in Polygraphy's results.
std::optional<tensor_set> load_runner(const std::string& path, const load_options& options) {
  const std::size_t colon = path.rfind(':');
  if (colon == std::string::npos || exists(path) || !exists(path.substr(0, colon))) return {};
  tensor_set set = load_files(path.substr(0, colon), options);
  if (!io::has_runners(set)) return {};
  io::within(set.path, [&] { io::choose_runner(set, path.substr(colon + 1)); });
  set.path = path;
  return set;
}

tensor_set load_any(const std::string& path, const load_options& options) {
  if (path.empty()) io::refuse("the path is empty");
  if (io::is_trace_folder(path)) return io::load_trace_folder(path);
  if (std::optional<tensor_set> runner = load_runner(path, options)) return std::move(*runner);
  tensor_set set = load_files(path, options);
  io::warn_of_runners(set);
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
