#include "kernelscope/save.hpp"

#include <algorithm>
#include <set>

#include "backend/host_pieces.hpp"
#include "backend/placement.hpp"
#include "io/formats/npy.hpp"
#include "io/formats/safetensors.hpp"
#include "io/json.hpp"
#include "io/output_file.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"

namespace kernelscope {
namespace {

/// Elements at a time.
constexpr std::int64_t chunk = 1 << 20;

/// Holds every value of the dtypes of 8 bits or fewer.
dtype widened(dtype type) { return is_floating(type) ? dtype::f32 : type == dtype::i4 ? dtype::i8 : dtype::u8; }

void write_as(io::output_file& file, const tensor_view& packed, dtype stored) {
  if (stored == packed.type())
    return file.write({static_cast<const char*>(packed.data()), static_cast<std::size_t>(packed.size_bytes())});
  const layout source = collapse(packed);
  const int width = info(stored).bits / 8;
  std::string wide(packed.size() * width, '\0');
  for (std::int64_t index = 0; index < packed.size(); ++index) {
    const std::uint64_t code = encode(stored, decode(packed.type(), source.code_at(index)));
    std::copy_n(reinterpret_cast<const char*>(&code), width, wide.data() + index * width);
  }
  file.write(wide);
}

void write_values(io::output_file& file, const tensor_view& tensor, dtype stored, stream on) {
  if (tensor.size() == 0) return;
  host_pieces pieces(ready_to_read("save", tensor, on), chunk, on);
  for (std::int64_t first = 0; first < tensor.size(); first += chunk) write_as(file, pieces.from(first), stored);
}

void check_names(const std::vector<std::string>& names) {
  const std::vector<std::string> read_back = io::parse_json_strings(io::json_strings(names));
  std::set<std::string_view> seen;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const std::string& name = names[index];
    if (name != read_back[index]) fail("save", "the name {} is not UTF-8", io::quoted_excerpt(name));
    if (!seen.insert(name).second) fail("save", "two tensors are named {}", io::quoted_excerpt(name));
  }
}

}  // namespace

void save(const std::string& path, const tensor_view& tensor, stream on) {
  if (path.ends_with(".safetensors")) {
    return save(path, std::vector<named_view>{{std::string(io::without_extension(io::file_name(path))), tensor}}, on);
  }
  if (!path.ends_with(".npy")) fail("save", "{}: expected a path that ends in .safetensors or .npy", printable(path));
  const dtype stored = io::fits_npy(tensor.type()) ? tensor.type() : widened(tensor.type());
  io::output_file file("save", path);
  file.write(io::npy_header(stored, tensor.shape()));
  write_values(file, tensor, stored, on);
  file.commit();
}

void save(const std::string& path, const std::vector<named_view>& tensors, stream on) {
  if (!path.ends_with(".safetensors"))
    fail("save", "{}: named tensors need a path that ends in .safetensors", printable(path));
  std::vector<std::string> names;
  // Widest first: the format allows no gaps, and this keeps every tensor aligned without them.
  std::multimap<int, std::pair<const named_view*, dtype>, std::greater<>> by_width;
  for (const named_view& tensor : tensors) {
    const dtype type = tensor.view.type(),
                stored = io::fits_safetensors(type, tensor.view.shape()) ? type : widened(type);
    names.push_back(tensor.name);
    by_width.emplace(info(stored).bits, std::pair(&tensor, stored));
  }
  check_names(names);
  std::vector<io::safetensors_entry> entries;
  for (const auto& [bits, tensor] : by_width)
    entries.push_back({tensor.first->name, tensor.second, tensor.first->view.shape()});

  io::output_file file("save", path);
  file.write(io::safetensors_header(entries, {{io::order_key, io::json_strings(names)}}));
  for (const auto& [bits, tensor] : by_width) write_values(file, tensor.first->view, tensor.second, on);
  file.commit();
}

}  // namespace kernelscope
