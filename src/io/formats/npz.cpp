#include "io/coverage.hpp"
#include "io/formats/npy.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/records.hpp"
#include "io/formats/zip.hpp"
#include "io/omissions.hpp"
#include "io/order.hpp"

namespace kernelscope::io {
namespace {

tensor_set read_npz_archive(const source_ptr& file, const load_options& options) {
  constexpr std::string_view extension = ".npy";
  tensor_set set{.path = file->path(), .format = "npz"};
  omissions left_out;
  const zip_archive archive = read_zip(file, stored_checksums::verify);
  for (const zip_member& member : archive.members) {
    // Another zip program may have put PyTorch's members in another order.
    if (member.name.ends_with("/data.pkl")) return read_torch_zip(file, options);
    if (!member.name.ends_with(extension) || member.name.starts_with("__MACOSX/")) {
      left_out.add(member.name, "not an npy file");
      continue;
    }
    within("member", member.name, [&] {
      try {
        tensor_set array = read_npy_array(member.content, options);
        array.tensors[0].name = member.name.substr(0, member.name.size() - extension.size());
        set.tensors.push_back(std::move(array.tensors[0]));
        set.warnings.insert(set.warnings.end(), array.warnings.begin(), array.warnings.end());
      } catch (const no_tensors& other) {
        left_out.add(member.name, other.cause());
      }
    });
  }
  left_out.report(set, "member");
  report_unread(set, set.path, archive.unread_bytes);
  refuse_repeated_names(set);
  keep_stored_order(set);
  return set;
}

}  // namespace

bool is_npz(std::string_view bytes) { return is_zip(bytes); }

tensor_set read_npz(const source_ptr& file, const load_options& options) {
  return read_records(split_archives(file), options, read_npz_archive);
}

}  // namespace kernelscope::io
