#include "trace/record/record.hpp"

#include <algorithm>
#include <new>

#include "backend/ring/job.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::recording {
namespace {

/// With the limits on a file's entries, these keep every header under the 100 MB that safetensors allows.
constexpr std::size_t longest_text = 1024, longest_lineage = 1 << 20;

/// Escapes, unlike replacement characters, keep different names different.
std::string storable(std::string_view text) {
  const bool plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
  return plain ? std::string(text) : printable(text);
}

void describe_lineage(const trace_details& details, point& result) {
  const auto keep = [&](std::string_view text) {
    // Quotes, a comma and a repeat number.
    constexpr std::size_t punctuation = 24;
    result.lineage_bytes += text.empty() ? 0 : text.size() + punctuation;
    if (result.lineage_bytes > longest_lineage) {
      fail("trace", "\"{}\" names its inputs and weights in over {} bytes", result.name, longest_lineage);
    }
    return storable(text);
  };
  result.op = keep(details.op);
  result.mask = keep(details.mask);
  result.positions = keep(details.positions);
  result.model = keep(details.model);
  for (const trace_input& input : details.inputs) {
    if (input.name.empty() || input.earlier < 0) {
      fail("trace", "\"{}\" has the input (\"{}\", {}); expected a name, and 0 or more", result.name,
           printable(input.name), input.earlier);
    }
    result.inputs.emplace_back(keep(input.name), input.earlier);
  }
  for (const std::string& weight : details.weights) {
    if (weight.empty()) fail("trace", "\"{}\" has an empty weight; expected NAME=FORMAT", result.name);
    result.weights.push_back(keep(weight));
  }
}

}  // namespace

std::uint64_t point::text_bytes() const {
  std::uint64_t length = name.size() + source.size() + precision.size() + lineage_bytes;
  for (const std::string& axis : axes) length += axis.size();
  return length;
}

std::int64_t point::row_size() const {
  std::int64_t size = 1;
  for (int axis = 1; axis < shape.size(); ++axis) size *= shape[axis];
  return size;
}

std::shared_ptr<const point> describe_point(std::string_view name, const tensor_view& tensor,
                                            const trace_details& details, source_line where) {
  if (name.empty() || name.size() > longest_text) {
    fail("trace", "a name of {} bytes; expected 1 to {}", name.size(), longest_text);
  }
  if (details.precision.size() > longest_text) {
    fail("trace", "\"{}\" has a precision of {} bytes; expected a name such as bf16", printable(name),
         details.precision.size());
  }
  auto result = std::make_shared<point>();
  result->name = storable(name);
  result->type = tensor.type();
  result->shape = tensor.shape();
  result->precision = storable(details.precision);
  if (details.parts < 1) fail("trace", "\"{}\" is one of {} parts; expected 1 or more", printable(name), details.parts);
  result->parts = details.parts;
  describe_lineage(details, *result);
  if (!where.file.empty()) {
    const std::string_view file = where.file.substr(where.file.size() - std::min(where.file.size(), longest_text));
    result->source = storable(file) + ':' + std::to_string(where.line);
  }
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.axis_name(axis).empty()) continue;
    result->axes.resize(tensor.rank());
    result->axes[axis] = storable(tensor.axis_name(axis));
  }

  const row_count& valid = details.valid_rows;
  result->declares_rows = valid.is_declared();
  if (valid.bytes() != 0 && valid.address() == nullptr) {
    fail("trace", "\"{}\" has a null pointer for its count of valid rows", printable(name));
  }
  if (valid.count() < 0 || valid.count() > result->rows()) {
    fail("trace", "\"{}\" of shape {} has {} valid rows; expected 0 to {}, the length of its first axis",
         printable(name), to_string(tensor.shape()), valid.count(), result->rows());
  }
  return result;
}

std::int64_t record::watched_elements() const {
  return ring::rows_to_watch(stated_rows, origin->rows()) * origin->row_size();
}

std::uint64_t record::footprint() const {
  return sizeof(record) + sizeof(point) + origin->text_bytes() + (has_values() ? origin->bytes() : 0);
}

bool record::allocate() {
  values.reset(new (std::nothrow) unsigned char[origin->bytes()]);
  return values != nullptr;
}

}  // namespace kernelscope::recording
