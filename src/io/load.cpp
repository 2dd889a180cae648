#include "kernelscope/load.hpp"

#include "io/dumps/folder.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/listing.hpp"
#include "io/dumps/trace_folder.hpp"
#include "io/file.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"

namespace kernelscope {

tensor_set load(const std::string& path, const load_options& options) {
  if (path.empty()) io::refuse("the path is empty");
  if (io::is_trace_folder(path)) return io::load_trace_folder(path);
  if (io::is_folder(path)) return io::load_folder(path, options);
  tensor_set set = io::within(path, [&] { return io::read_file(io::open_file(path), options); });
  if (set.tensors.size() == 1 && set.tensors[0].name.empty()) {
    set.tensors[0].name = io::without_extension(io::file_name(path));
  }
  if (const auto mark = io::find_part(io::without_extension(path)); mark && mark->parts > 1) {
    set.warnings.push_back(
        formatted("{}: this is one of {} parts; name its folder to read them all", printable(path), mark->parts));
  }
  return set;
}

}  // namespace kernelscope
