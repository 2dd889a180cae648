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

}  // namespace

file_entry::file_entry(record from, std::string name, const stored_links& links, const std::optional<alarm>& found)
    : content(std::move(from)), stored{std::move(name), content.origin->type, content.origin->shape}, attributes("{}") {
  const point& origin = *content.origin;
  const auto add = [&](const char* attribute, const std::string& json) {
    add_member(attributes, io::json_string(attribute), json);
  };
  if (content.step >= 0) add(key::step, std::to_string(content.step));
  if (!origin.source.empty()) add(key::source, io::json_string(origin.source));
  if (!origin.axes.empty()) add(key::axes, io::json_strings(origin.axes));
  if (origin.declares_rows && content.stated_rows >= 0 && content.stated_rows <= origin.rows()) {
    add(key::valid_rows, std::to_string(content.stated_rows));
  }
  if (!origin.precision.empty()) add(key::precision, io::json_string(origin.precision));
  if (!origin.op.empty()) add(key::op, io::json_string(origin.op));
  if (!links.inputs.empty()) add(key::inputs, io::json_strings(links.inputs));
  if (!origin.weights.empty()) add(key::weights, io::json_strings(origin.weights));
  if (!links.mask.empty()) add(key::mask, io::json_string(links.mask));
  if (!links.positions.empty()) add(key::positions, io::json_string(links.positions));
  if (!origin.model.empty()) add(key::model, io::json_string(origin.model));
  if (origin.parts > 1) add(key::parts, std::to_string(origin.parts));
  if (found) {
    add(key::alarm, io::json_string(found->kind));
    add(key::alarm_value, io::json_string(found->value));
  }
  if (found && found->index) {
    add(key::alarm_index, to_string(*found->index));
    add(key::alarm_row, std::to_string(found->row()));
  }
  const bool has_values = content.has_values();
  if (has_values && io::fits_safetensors(origin.type, origin.shape)) return;

  add(key::holds, io::json_string(has_values ? io::holds_packed : io::holds_summary));
  add(key::dtype, io::json_string(info(origin.type).name));
  add(key::shape, to_string(origin.shape));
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
