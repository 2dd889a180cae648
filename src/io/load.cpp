#include "kernelscope/load.hpp"

#include "io/file.hpp"
#include "io/folder.hpp"
#include "io/layouts/layout.hpp"
#include "io/listing.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"
#include "io/trace_folder.hpp"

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
