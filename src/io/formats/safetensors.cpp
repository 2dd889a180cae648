#include "io/formats/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "io/coverage.hpp"
#include "io/formats/readers.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/mapping.hpp"
#include "io/order.hpp"
#include "io/path.hpp"
#include "io/refusal.hpp"
#include "io/shards.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::uint64_t length_bytes = 8;

constexpr std::pair<const char*, element_type> element_types[] = {
    {"F32", {dtype::f32}},        {"BF16", {dtype::bf16}},
    {"F16", {dtype::f16}},        {"F64", {dtype::f64}},
    {"F8_E4M3", {dtype::e4m3fn}}, {"F8_E4M3FNUZ", {dtype::e4m3fnuz}},
    {"F8_E5M2", {dtype::e5m2}},   {"F8_E5M2FNUZ", {dtype::e5m2fnuz}},
    {"F8_E8M0", {dtype::e8m0}},   {"F6_E2M3", {dtype::e2m3}},
    {"F6_E3M2", {dtype::e3m2}},   {"F4", {dtype::e2m1}},
    {"I8", {dtype::i8}},          {"I16", {dtype::i16}},
    {"I32", {dtype::i32}},        {"I64", {dtype::i64}},
    {"U8", {dtype::u8}},          {"U16", {dtype::u16}},
    {"U32", {dtype::u32}},        {"U64", {dtype::u64}},
    {"BOOL", {dtype::boolean}},   {"C64", {dtype::f32, true}},
};

struct header_entry {
  std::string name;
  std::optional<element_type> element;
  std::optional<dims> shape;
  std::uint64_t offsets[2] = {};
  int offset_count = 0;
};

element_type parse_element(std::string_view name) {
  for (const auto& [known, element] : element_types) {
    if (name == known) return element;
  }
  refuse("unknown dtype {}", quoted_excerpt(name));
}

/// `path` starts at the entry's field. Fields that the format may gain later are ignored.
void read_field(header_entry& entry, json_path path, const json_value& value) {
  const std::string& field = path[0];
  if (field == "dtype") {
    entry.element = parse_element(value.text);
  } else if (field == "shape" || field == "data_offsets") {
    if (value.is != (path.size() == 1 ? json_value::kind::array : json_value::kind::count)) {
      refuse("its {} holds {}; expected a list of whole numbers, none negative", field, quoted_excerpt(value.text));
    }
    if (field == "shape") {
      if (path.size() == 1) entry.shape.emplace();
      if (path.size() == 2) append_axis(*entry.shape, value.number);
    } else if (path.size() == 2) {
      if (entry.offset_count == 2) refuse("it has more than two data_offsets");
      entry.offsets[entry.offset_count++] = value.number;
    }
  }
}

std::vector<header_entry> parse_header(std::string_view json, std::map<std::string, std::string>& metadata) {
  std::vector<header_entry> entries;
  visit_json(json, [&](json_path path, const json_value& value) {
    if (path.empty()) {
      if (value.is != json_value::kind::object) refuse("the header is not a JSON object");
    } else if (path[0] == metadata_key) {
      if (path.size() == 2 && value.is != json_value::kind::object && value.is != json_value::kind::array)
        metadata[path[1]] = value.text;
    } else if (path.size() == 1) {
      entries.push_back({path[0]});
    } else {
      within("tensor", path[0], [&] { read_field(entries.back(), path.subspan(1), value); });
    }
  });
  return entries;
}

stored_tensor describe_entry(const header_entry& entry, const source_ptr& file, std::uint64_t data_start) {
  if (!entry.element || !entry.shape || entry.offset_count != 2) {
    refuse("expected a dtype, a shape and two data_offsets");
  }
  const auto [begin, end] = entry.offsets;
  const std::uint64_t needed = packed_bytes(*entry.shape, *entry.element), present = file->size() - data_start;
  if (begin > end || end - begin != needed) {
    refuse("shape {} of {} needs {} bytes, but its data_offsets are {} and {}", to_string(*entry.shape),
           info(entry.element->type).name, needed, begin, end);
  }
  if (end > present)
    refuse("truncated: its data ends at offset {}, past the end of the {} bytes of data", end, present);
  return describe(entry.name, {file, data_start + begin, *entry.element, *entry.shape});
}

/// The format forbids overlaps and holes. An overlap shows one tensor's values under another's name, so it is refused.
void check_coverage(std::vector<header_entry> entries, std::uint64_t present, tensor_set& set) {
  const auto place = [](const header_entry& entry) { return std::pair(entry.offsets[0], entry.offsets[1]); };
  if (!std::ranges::is_sorted(entries, {}, place)) std::ranges::sort(entries, {}, place);
  std::uint64_t covered = 0;
  const header_entry* previous = nullptr;
  for (const header_entry& entry : entries) {
    if (entry.offsets[0] == entry.offsets[1]) continue;
    if (previous != nullptr && entry.offsets[0] < previous->offsets[1]) {
      refuse("the data_offsets of {} and {} overlap", quoted_excerpt(previous->name), quoted_excerpt(entry.name));
    }
    covered += entry.offsets[1] - entry.offsets[0];
    previous = &entry;
  }
  report_unread(set, set.path, present - covered);
}

/// PyTorch's distributed checkpoints state where each tensor starts in its whole, but not the whole's shape. They say
/// so of whole tensors too, so only the file's name tells a first shard from one of those.
void mark_shards(tensor_set& set) {
  const auto stated = set.attributes.extract("DCP_SHARDING_INFO");
  if (!stated) return;
  std::map<std::string, dims> starts;
  visit_json(stated.mapped(), [&](json_path path, const json_value& value) {
    if (path.size() < 2 || path[1] != "saved_offsets") return;
    dims& start = starts[path[0]];
    if (path.size() == 3) append_axis(start, value.number);
  });
  const bool is_of_a_rank = file_name(set.path).starts_with("shard-");
  for (stored_tensor& tensor : set.tensors) {
    const auto start = starts.find(tensor.name);
    if (start == starts.end()) continue;
    const bool is_further_in = std::ranges::any_of(start->second, [](std::int64_t index) { return index > 0; });
    if (is_of_a_rank || is_further_in) mark_shard(tensor, {.start = start->second});
  }
}

}  // namespace

bool is_safetensors(std::string_view bytes) {
  // The length's upper half is zero, and a JSON object follows.
  if (bytes.size() < length_bytes + 2 || bytes.substr(4, 5) != std::string_view("\0\0\0\0{", 5)) return false;
  return std::string_view("\"} \t\r\n").find(bytes[length_bytes + 1]) != std::string_view::npos;
}

tensor_set read_safetensors(const source_ptr& file, const load_options&) {
  const held_bytes held = file->hold();
  if (held.bytes.empty()) refuse("the file is empty");
  if (held.bytes.size() < length_bytes) refuse("truncated: it is too short to hold a safetensors header");
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, held.bytes.data(), length_bytes);
  if (header_bytes > limits::json_bytes) {
    refuse("a header of {} bytes is too large: the limit is {}", header_bytes, limits::json_bytes);
  }
  const std::uint64_t data_start = length_bytes + header_bytes;
  if (data_start > file->size()) {
    refuse("truncated: the header ends at byte {}, and the file has {}", data_start, file->size());
  }

  tensor_set set{.path = file->path(), .format = "safetensors"};
  std::vector<header_entry> entries = parse_header(held.bytes.substr(length_bytes, header_bytes), set.attributes);
  release_pages(held.bytes.substr(0, data_start));
  set.tensors.reserve(entries.size());
  for (const header_entry& entry : entries) {
    set.tensors.push_back(within("tensor", entry.name, [&] { return describe_entry(entry, file, data_start); }));
  }
  check_coverage(std::move(entries), file->size() - data_start, set);
  refuse_repeated_names(set);
  mark_shards(set);
  if (const auto order = set.attributes.extract(order_key)) {
    sort_as_listed(set, within(order_key, [&] { return parse_json_strings(order.mapped()); }));
  } else {
    sort_by_name(set);
  }
  return set;
}

tensor_set load_safetensors(const std::string& path) {
  return within(path, [&] { return read_safetensors(open_file(path), {}); });
}

const char* safetensors_dtype(dtype type) {
  for (const auto& [name, element] : element_types) {
    if (element.type == type) return name;
  }
  return nullptr;
}

bool fits_safetensors(dtype type, const dims& shape) {
  return safetensors_dtype(type) != nullptr && checked_count(shape) * info(type).bits % 8 == 0;
}

std::string safetensors_header(const std::vector<safetensors_entry>& entries,
                               const std::map<std::string, std::string>& metadata) {
  std::string header(length_bytes, '\0');
  header += formatted("{{\"{}\":{{", metadata_key);
  for (const auto& [key, value] : metadata) {
    header += formatted("{}{}:{}", header.back() == '{' ? "" : ",", json_string(key), json_string(value));
  }
  header += '}';
  std::uint64_t offset = 0;
  for (const auto& [name, type, shape] : entries) {
    if (name == metadata_key) fail("save", "safetensors reserves the name {}", metadata_key);
    if (!fits_safetensors(type, shape)) {
      fail("save", "safetensors cannot hold {} of {} {}", quoted_excerpt(name), to_string(shape), info(type).name);
    }
    const std::uint64_t end = offset + packed_bytes(shape, {type});
    header += formatted(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(name),
                        safetensors_dtype(type), to_string(shape), offset, end);
    offset = end;
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  const std::uint64_t header_bytes = header.size() - length_bytes;
  if (header_bytes > limits::json_bytes) {
    fail("save", "a safetensors header of {} bytes; the format allows {}", header_bytes, limits::json_bytes);
  }
  std::memcpy(header.data(), &header_bytes, length_bytes);
  return header;
}

}  // namespace kernelscope::io
