#include "trace/record/file_builder.hpp"

#include <algorithm>
#include <cstring>

#include "io/json.hpp"

namespace kernelscope::recording {
namespace {

namespace key = io::trace_key;

/// A member's value is already JSON.
void add_member(std::string& object, std::string_view quoted_name, std::string_view value) {
  object.pop_back();
  object.append(object.size() == 1 ? "" : ",").append(quoted_name).append(":").append(value).append("}");
}

/// A safetensors header starts with the length of its JSON, which may end in spaces.
void pad_header(std::string& header, std::uint64_t bytes) {
  if (header.size() >= bytes) return;
  header.resize(bytes, ' ');
  const std::uint64_t length = bytes - sizeof length;
  std::memcpy(header.data(), &length, sizeof length);
}

/// Adds to a JSON object. An empty text or list is left out.
struct attribute_writer {
  std::string& object;

  void add_json(const char* name, const std::string& json) const { add_member(object, io::json_string(name), json); }
  void add_number(const char* name, std::int64_t number) const { add_json(name, std::to_string(number)); }
  void add_text(const char* name, std::string_view text) const {
    if (!text.empty()) add_json(name, io::json_string(text));
  }
  void add_list(const char* name, const std::vector<std::string>& texts) const {
    if (!texts.empty()) add_json(name, io::json_strings(texts));
  }
};

void add_description(const attribute_writer& out, const record& content, const stored_links& links) {
  const point& origin = *content.origin;
  if (content.step >= 0) out.add_number(key::step, content.step);
  out.add_text(key::source, origin.source);
  out.add_list(key::axes, origin.axes);
  if (origin.declares_rows && content.stated_rows >= 0 && content.stated_rows <= origin.rows()) {
    out.add_number(key::valid_rows, content.stated_rows);
  }
  out.add_text(key::precision, origin.precision);
  out.add_text(key::op, origin.op);
  out.add_list(key::inputs, links.inputs);
  out.add_list(key::weights, origin.weights);
  out.add_text(key::mask, links.mask);
  out.add_text(key::positions, links.positions);
  out.add_text(key::model, origin.model);
  if (origin.parts > 1) out.add_number(key::parts, origin.parts);
}

void add_alarm(const attribute_writer& out, const alarm& found) {
  out.add_json(key::alarm, io::json_string(found.kind));
  out.add_json(key::alarm_value, io::json_string(found.value));
  if (!found.index) return;
  out.add_json(key::alarm_index, to_string(*found.index));
  out.add_number(key::alarm_row, found.row());
}

}  // namespace

file_entry::file_entry(record from, std::string name, const stored_links& links, const std::optional<alarm>& found)
    : content(std::move(from)), stored{std::move(name), content.origin->type, content.origin->shape}, attributes("{}") {
  const point& origin = *content.origin;
  const attribute_writer out{attributes};
  add_description(out, content, links);
  if (found) add_alarm(out, *found);
  const bool has_values = content.has_values();
  if (has_values && io::fits_safetensors(origin.type, origin.shape)) return;

  out.add_text(key::holds, has_values ? io::holds_packed : io::holds_summary);
  out.add_text(key::dtype, info(origin.type).name);
  out.add_json(key::shape, to_string(origin.shape));
  stored.type = has_values ? dtype::u8 : dtype::f64;
  stored.shape = {has_values ? origin.bytes() : sizeof summary / sizeof(double)};
  if (!has_values) summary = summary_fields_of(content);
}

std::uint64_t file_entry::most_bytes() const {
  // The name is written three times, and escaped up to twice over. The rest of an entry is under 300 bytes.
  return 10 * stored.name.size() + 2 * attributes.size() + 300 + (content.file ? content.file->size() : data().size());
}

std::string_view file_entry::data() const {
  if (content.file) return {};
  if (!content.values) return {reinterpret_cast<const char*>(&summary), sizeof summary};
  return {reinterpret_cast<const char*>(content.values.get()), content.origin->bytes()};
}

file_image::file_image(std::span<const file_entry> entries, metadata about, std::uint64_t header_room) {
  std::vector<std::string> order;
  std::vector<const file_entry*> placed;
  std::string described = "{}";
  for (const file_entry& entry : entries) {
    order.push_back(entry.stored.name);
    placed.push_back(&entry);
    if (entry.attributes != "{}") add_member(described, io::json_string(entry.stored.name), entry.attributes);
  }
  about[io::order_key] = io::json_strings(order);
  about[io::trace_metadata::tensors] = std::move(described);

  // Widest elements first, so that every tensor is aligned although the format allows no gaps.
  std::ranges::stable_sort(placed, std::greater(),
                           [](const file_entry* entry) { return info(entry->stored.type).bits; });
  std::vector<io::safetensors_entry> stored;
  pieces_.emplace_back();
  for (const file_entry* entry : placed) {
    stored.push_back(entry->stored);
    pieces_.push_back(entry->data());
  }
  header_ = io::safetensors_header(stored, about);
  pad_header(header_, header_room);
  pieces_.front() = header_;
  for (const std::string_view piece : pieces_) size_ += piece.size();
}

}  // namespace kernelscope::recording
