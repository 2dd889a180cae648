#include "io/formats/onnx_tensor.hpp"

#include <algorithm>

#include "io/derived_source.hpp"
#include "io/formats/protobuf.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/records.hpp"
#include "io/order.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {
namespace {

/// The numbers of TensorProto's fields, named as in onnx.proto.
namespace tensor_field {
constexpr std::uint64_t dims = 1, data_type = 2, segment = 3, name = 8, doc_string = 12, metadata_props = 16;
constexpr std::uint64_t float_data = 4, int32_data = 5, int64_data = 7, double_data = 10, uint64_data = 11;
constexpr std::uint64_t raw_data = 9, external_data = 13, data_location = 14;
}  // namespace tensor_field

/// A SequenceProto or OptionalProto has a name, the kind of its elements, and then these.
constexpr std::uint64_t tensor_values_field = 3;
constexpr std::uint64_t onnx_string_type = 8;

struct onnx_type {
  std::uint64_t id;
  element_type element;
  /// Where the values are, unless they are raw.
  std::uint64_t list_field = tensor_field::int32_data;
};

// clang-format off
constexpr onnx_type onnx_types[] = {
    {1, {dtype::f32}, tensor_field::float_data},   {14, {dtype::f32, true}, tensor_field::float_data},
    {11, {dtype::f64}, tensor_field::double_data}, {15, {dtype::f64, true}, tensor_field::double_data},
    {12, {dtype::u32}, tensor_field::uint64_data}, {13, {dtype::u64}, tensor_field::uint64_data},
    {7, {dtype::i64}, tensor_field::int64_data},
    {2, {dtype::u8}},        {3, {dtype::i8}},         {4, {dtype::u16}},      {5, {dtype::i16}},
    {6, {dtype::i32}},       {9, {dtype::boolean}},    {10, {dtype::f16}},     {16, {dtype::bf16}},
    {17, {dtype::e4m3fn}},   {18, {dtype::e4m3fnuz}},  {19, {dtype::e5m2}},    {20, {dtype::e5m2fnuz}},
    {21, {dtype::u4}},       {22, {dtype::i4}},        {23, {dtype::e2m1}},    {24, {dtype::e8m0}},
    {27, {dtype::e2m3}},     {28, {dtype::e3m2}},
};
// clang-format on

const onnx_type& find_type(std::uint64_t id) {
  const auto* const found = std::ranges::find(onnx_types, id, &onnx_type::id);
  if (found != std::end(onnx_types)) return *found;
  if (id == onnx_string_type) throw no_tensors("it holds strings, not numbers");
  throw no_tensors(formatted("ONNX data type {} is not supported", id));
}

bool holds_values(std::uint64_t number) {
  return number >= tensor_field::float_data && number <= tensor_field::uint64_data && number != tensor_field::name;
}

struct tensor_proto {
  dims shape;
  std::uint64_t type = 0;
  std::optional<std::string_view> raw;
  bool is_external = false, is_segment = false;
  std::map<std::string_view, std::string_view> external_data;
  /// Of all fields that hold values, and of those that onnx.proto does not have.
  std::uint64_t payload_bytes = 0;
};

tensor_proto parse_tensor(std::string_view message) {
  tensor_proto tensor;
  for_each_field(message, [&](const proto_field& each) {
    switch (each.number) {
      case tensor_field::dims:
        for (cursor in(each.bytes, "the shape"); in.remaining() > 0;) append_axis(tensor.shape, read_varint(in));
        return;
      case tensor_field::data_type:
        tensor.type = each.integer;
        return;
      case tensor_field::segment:
        tensor.is_segment = true;
        return;
      case tensor_field::external_data:
        tensor.external_data[find_field(each.content(), 1)] = find_field(each.content(), 2);
        return;
      case tensor_field::data_location:
        tensor.is_external = each.integer != 0;
        return;
      case tensor_field::name:
      case tensor_field::doc_string:
      case tensor_field::metadata_props:
        return;
      default:
        if (each.number == tensor_field::raw_data) tensor.raw = each.content();
        tensor.payload_bytes += each.bytes.size();
    }
  });
  return tensor;
}

void require_size(const stored_array& array, std::uint64_t present, std::uint64_t needed, const char* unit) {
  if (present == needed) return;
  refuse("{}: shape {} of {} needs {} {}, and it has {}", present < needed ? "truncated" : "damaged",
         to_string(array.shape), info(array.element.type).name, needed, unit, present);
}

/// Floats are listed as they lie in memory. Other values are varints, of which the low bytes count.
class value_list {
 public:
  value_list(const onnx_type& type, const dims& shape)
      : field_(type.list_field),
        width_(std::max(info(type.element.type).bits / 8, 1)),
        // Two 4-bit values share an entry, but a 6-bit value has its own.
        one_per_byte_(info(type.element.type).bits == 6),
        size_(packed_bytes(shape, one_per_byte_ ? element_type{dtype::u8} : type.element)) {}

  /// Points the array at the values, and returns the bytes that they take in the message.
  std::uint64_t locate(stored_array& array, const source_ptr& message) const {
    const held_bytes held = message->hold();
    std::uint64_t encoded = 0, decoded = 0;
    std::string_view last;
    for_each_run(held.bytes, [&](std::string_view run) {
      encoded += run.size();
      decoded +=
          is_fixed() ? run.size() : width_ * std::ranges::count_if(run, [](char byte) { return (byte & 0x80) == 0; });
      last = run;
    });
    require_size(array, decoded, size_, "bytes of values");
    array.one_per_byte = one_per_byte_;
    if (is_fixed() && size_ > 0 && last.size() == size_) {
      array.from = slice(message, last.data() - held.bytes.data(), size_);
    } else {
      const auto fill = [*this, message](char* out, std::uint64_t) { decode(message->hold().bytes, out); };
      array.from = std::make_shared<derived_source>(message->path(), size_, fill);
    }
    return encoded;
  }

 private:
  bool is_fixed() const { return field_ == tensor_field::float_data || field_ == tensor_field::double_data; }

  template <class Visit>
  void for_each_run(std::string_view message, Visit visit) const {
    for_each_field(message, [&](const proto_field& each) {
      if (each.number == field_) visit(each.bytes);
    });
  }

  void decode(std::string_view message, char* out) const {
    std::uint64_t done = 0;
    const auto append = [&](const void* bytes, std::uint64_t count) {
      if (count > size_ - done) refuse("the file has changed since it was opened");
      std::memcpy(out + done, bytes, count);
      done += count;
    };
    for_each_run(message, [&](std::string_view run) {
      if (is_fixed()) return append(run.data(), run.size());
      for (cursor in(run, "a value"); in.remaining() > 0;) {
        const std::uint64_t value = read_varint(in);
        append(&value, width_);
      }
    });
  }

  std::uint64_t field_, width_;
  bool one_per_byte_;
  std::uint64_t size_;
};

std::optional<std::uint64_t> external_number(const tensor_proto& tensor, std::string_view key) {
  const auto found = tensor.external_data.find(key);
  if (found == tensor.external_data.end()) return {};
  const std::optional<std::int64_t> number = whole_number(found->second);
  if (!number) refuse("damaged: the {} of its external data is {}", key, quoted_excerpt(found->second));
  return *number;
}

std::string_view location_of(const tensor_proto& tensor) {
  const auto found = tensor.external_data.find("location");
  return tensor.is_external && found != tensor.external_data.end() ? found->second : std::string_view();
}

source_ptr external_values(const tensor_proto& tensor, const stored_array& array, data_files& files) {
  const std::uint64_t needed = packed_bytes(array.shape, array.element);
  const std::uint64_t offset = external_number(tensor, "offset").value_or(0);
  // ONNX takes a length of 0 as none.
  if (const auto length = external_number(tensor, "length").value_or(0)) require_size(array, length, needed, "bytes");
  data_files::opened& file = files.open(location_of(tensor));
  file.read.add(offset, needed);
  return within("data file", location_of(tensor), [&] { return slice(file.content, offset, needed); });
}

/// Which fields a message has at its top level.
struct message_outline {
  bool has_type = false, has_values = false, has_name = false, has_tensors = false;

  explicit message_outline(std::string_view message) {
    for_each_field(message, [&](const proto_field& each) {
      has_type |= each.number == tensor_field::data_type && each.type == wire_type::varint && each.integer > 0;
      has_values |= holds_values(each.number) || each.number == tensor_field::external_data;
      has_name |= each.number == tensor_field::name && each.type == wire_type::counted;
      has_tensors |= each.number == tensor_values_field && each.type == wire_type::counted;
    });
  }

  bool is_sequence() const { return has_type && has_tensors && !has_values && !has_name; }
};

}  // namespace

std::string_view onnx_tensor_name(std::string_view message) { return find_field(message, tensor_field::name); }

std::string_view onnx_data_location(std::string_view message) { return location_of(parse_tensor(message)); }

onnx_tensors::onnx_tensors(const source_ptr& file)
    : file_(file), held_(file->hold()), set_{.path = file->path(), .format = "onnx"}, external_(file->path()) {}

void onnx_tensors::add(const std::string& name, std::string_view message) {
  const auto part_of_file = [&](std::string_view part) {
    return slice(file_, part.data() - bytes().data(), part.size());
  };
  within("tensor", name, [&] {
    try {
      const tensor_proto tensor = parse_tensor(message);
      if (tensor.is_segment) throw no_tensors("one segment of a larger tensor");
      const onnx_type& type = find_type(tensor.type);
      stored_array array{.element = type.element, .shape = tensor.shape};
      std::uint64_t used = 0;
      if (tensor.is_external) {
        array.from = external_values(tensor, array, external_);
      } else if (tensor.raw) {
        used = tensor.raw->size();
        require_size(array, used, packed_bytes(array.shape, array.element), "bytes");
        array.from = part_of_file(*tensor.raw);
      } else {
        used = value_list(type, array.shape).locate(array, part_of_file(message));
      }
      unread_ += tensor.payload_bytes - used;
      set_.tensors.push_back(describe(name, std::move(array)));
    } catch (const no_tensors& unreadable) {
      left_out_.add(name, unreadable.cause());
    }
  });
}

tensor_set onnx_tensors::finish() {
  left_out_.report(set_, "tensor");
  report_unread(set_, set_.path, unread_);
  external_.report_unread_bytes(set_);
  number_repeated_names(set_);
  set_.ordered = true;
  return std::move(set_);
}

bool is_onnx_tensor(std::string_view bytes) {
  // The format has no mark. Its writers start with the shape, packed or not, or with the type of a scalar.
  if (bytes.substr(0, 1).find_first_of("\x08\x0a\x10") != 0) return false;
  try {
    const message_outline outline(bytes);
    return outline.has_type && (outline.has_values || outline.has_name || outline.has_tensors);
  } catch (const refusal&) {
    return false;
  }
}

tensor_set read_onnx_tensor(const source_ptr& file, const load_options&) {
  onnx_tensors tensors(file);
  const message_outline outline(tensors.bytes());
  if (!outline.has_type) throw no_tensors("it holds a protocol buffer that is no ONNX tensor");
  if (!outline.is_sequence()) {
    tensors.add(std::string(onnx_tensor_name(tensors.bytes())), tensors.bytes());
    return tensors.finish();
  }
  int position = 0;
  for_each_field(tensors.bytes(), [&](const proto_field& each) {
    if (each.number == tensor_values_field) tensors.add(std::to_string(position++), each.content());
    if (each.number > tensor_values_field) tensors.count_unread(each.bytes.size());
  });
  return tensors.finish();
}

}  // namespace kernelscope::io
