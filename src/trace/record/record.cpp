#include "trace/record/record.hpp"

#include <algorithm>
#include <new>

#include "backend/ring/job.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::recording {
namespace {

/// With the limit on tensors in a file, this keeps every header under the 100 MB that safetensors allows.
constexpr std::size_t longest_text = 1024;

/// Escapes, unlike replacement characters, keep different names different.
std::string storable(std::string_view text) {
  const bool plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
  return plain ? std::string(text) : printable(text);
}

}  // namespace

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
  return sizeof(record) + sizeof(point) + origin->name.size() + origin->source.size() + (values ? origin->bytes() : 0);
}

bool record::allocate() {
  values.reset(new (std::nothrow) unsigned char[origin->bytes()]);
  return values != nullptr;
}

}  // namespace kernelscope::recording
