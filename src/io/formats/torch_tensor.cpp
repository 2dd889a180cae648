#include "io/formats/torch_tensor.hpp"

#include <algorithm>

#include "io/formats/npy.hpp"
#include "io/limits.hpp"

namespace kernelscope::io {
namespace {

using kind = pickled::kind;

constexpr std::pair<std::string_view, element_type> storage_classes[] = {
    {"FloatStorage", {dtype::f32}},
    {"BFloat16Storage", {dtype::bf16}},
    {"HalfStorage", {dtype::f16}},
    {"DoubleStorage", {dtype::f64}},
    {"LongStorage", {dtype::i64}},
    {"IntStorage", {dtype::i32}},
    {"ShortStorage", {dtype::i16}},
    {"CharStorage", {dtype::i8}},
    {"ByteStorage", {dtype::u8}},
    {"BoolStorage", {dtype::boolean}},
    {"ComplexFloatStorage", {dtype::f32, true}},
    {"ComplexDoubleStorage", {dtype::f64, true}},
    {"UntypedStorage", {dtype::u8}},
    {"QInt8Storage", {dtype::i8}},
    {"QUInt8Storage", {dtype::u8}},
    {"QInt32Storage", {dtype::i32}},
    {"QUInt4x2Storage", {dtype::u8}},
    {"QUInt2x4Storage", {dtype::u8}},
};

constexpr std::pair<std::string_view, const char*> unreadable_kinds[] = {
    {"torch._utils._rebuild_sparse_tensor", "a sparse tensor; save its to_dense()"},
    {"torch._utils._rebuild_sparse_csr_tensor", "a sparse tensor; save its to_dense()"},
    {"torch._utils._rebuild_qtensor", "a quantized tensor; save its dequantize()"},
    {"torch._utils._rebuild_nested_tensor", "a nested tensor; save its unbind()"},
    {"torch._utils._rebuild_meta_tensor_no_storage", "a meta tensor, which has no values"},
};

/// Functions whose first argument is the tensor.
constexpr std::string_view wrappers[] = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_xla_tensor",
    "torch.nn.parameter.Parameter",
};

std::string_view last_name(const pickled& global) {
  if (global.is != kind::global) refuse("damaged: expected the name of a class or dtype");
  return global.items[1]->text;
}

element_type storage_element(const pickled& persistent_id) {
  const std::string_view name = last_name(persistent_id.at(1));
  for (const auto& [known, element] : storage_classes) {
    if (name == known) return element;
  }
  refuse("unknown storage class {}", quoted_excerpt(name));
}

no_tensors unsupported(std::string_view type) {
  return no_tensors(formatted("dtype {} is not supported", quoted_excerpt(type)));
}

dtype named_dtype(std::string_view name) {
  try {
    return parse_dtype(name);
  } catch (const error&) {
    throw unsupported(name);
  }
}

/// e2m1 stands for a byte that holds two values.
element_type parse_torch_dtype(std::string_view name) {
  if (name == "float4_e2m1fn_x2") return {dtype::e2m1};
  if (name == "complex32") return {dtype::f16, true};
  if (name == "complex64") return {dtype::f32, true};
  if (name == "complex128") return {dtype::f64, true};
  const dtype type = named_dtype(name);
  // PyTorch's int4 and uint4 are placeholders with no layout of their own.
  if (info(type).bits < 8) throw unsupported(name);
  return {type};
}

void skip_elements(stored_array& array, std::int64_t count) {
  const std::uint64_t width = (array.element.bits() + 7) / 8, elements = count;
  if (elements > *array.room / width) refuse("offset {} is past the end of its storage", count);
  array.offset += elements * width;
  *array.room -= elements * width;
}

/// A persistent id is ("storage", class, key, device, elements), and in the legacy format also a view or None.
stored_array whole_storage(const pickled& reference, const torch_archive& archive) {
  if (reference.is != kind::persistent) refuse("damaged: expected a storage");
  const pickled& id = *reference.arguments;
  const auto found = archive.storages.find(id.at(2).as_string());
  if (found == archive.storages.end()) refuse("its storage {} is missing", quoted_excerpt(id.at(2).text));
  const torch_storage& storage = found->second;
  storage.is_accounted_for = true;
  stored_array array{storage.from, storage.offset, storage_element(id)};
  array.room = storage.size;
  array.element.big_endian = archive.big_endian;
  const bool is_view = id.items.size() > 5 && id.at(5).is == kind::sequence;
  if (is_view) skip_elements(array, id.at(5).at(1).as_integer());
  append_axis(array.shape, (is_view ? id.at(5).at(2) : id.at(4)).as_integer());
  return array;
}

/// PyTorch counts fp4 in pairs. They join the last axis where its stride allows, and form a new one otherwise.
void split_pairs(stored_array& array) {
  dims &shape = array.shape, &strides = *array.strides;
  checked_count(shape);
  const int last = shape.size() - 1;
  if (strides.size() != shape.size()) return;
  const bool joins = last >= 0 && (strides[last] == 1 || shape[last] <= 1);
  for (int axis = 0; axis <= last; ++axis) {
    if (__builtin_mul_overflow(strides[axis], 2, &strides[axis])) refuse("its strides overflow");
  }
  if (joins) {
    shape[last] *= 2;
    strides[last] = 1;
  } else {
    append_axis(shape, 2);
    strides.push_back(1);
  }
}

/// The arguments are (storage, offset, shape, strides, requires_grad, hooks), in version 3 a dtype, and maybe flags.
stored_array rebuild_tensor(const pickled& arguments, bool has_dtype, const torch_archive& archive) {
  stored_array array = whole_storage(arguments.at(0), archive);
  if (has_dtype) array.element = parse_torch_dtype(last_name(arguments.at(6)));
  array.element.big_endian = archive.big_endian;
  array.shape = parse_lengths(arguments.at(2));
  array.strides = parse_lengths(arguments.at(3));
  if (checked_count(array.shape) > 0) skip_elements(array, arguments.at(1).as_integer());
  if (array.element.type == dtype::e2m1) split_pairs(array);
  if (const std::size_t position = has_dtype ? 7 : 6; position < arguments.items.size()) {
    const pickled& flags = arguments.at(position);
    if (flags.items.size() > 16) refuse("damaged: expected a few flags");
    array.negated = flags.find("neg") != nullptr && flags.find("neg")->number != 0;
    array.conjugated = flags.find("conj") != nullptr && flags.find("conj")->number != 0;
  }
  return array;
}

/// Protocol 2 has no bytes, so Python writes `_codecs.encode(text, "latin1")`.
source_ptr copy_bytes(const pickled& value, const std::string& path) {
  const auto bytes = std::make_shared<std::string>(value.text);
  if (value.is == kind::call && value.global_name() == "_codecs.encode") {
    const std::string_view text = value.arguments->at(0).as_string();
    for (std::size_t index = 0; index < text.size(); ++index) {
      const char lead = text[index];
      const bool two_bytes = (lead & 0x80) != 0 && index + 1 < text.size();
      bytes->push_back(two_bytes ? static_cast<char>((lead & 3) << 6 | (text[++index] & 0x3F)) : lead);
    }
  }
  return in_memory(path, {*bytes, bytes});
}

/// A dtype is pickled as its code, or as its class if it is one that ml_dtypes adds. Its state has the byte order.
element_type numpy_element(const pickled& type, std::optional<dtype> stated) {
  if (type.is != kind::call || type.state == nullptr) refuse("damaged: expected a NumPy dtype");
  const std::string_view byte_order = type.state->at(1).as_string().substr(0, 1);
  const pickled& code = type.arguments->at(0);
  if (code.is != kind::global) return parse_numpy_dtype(formatted("{}{}", byte_order, code.text.substr(0, 16)), stated);
  return {.type = named_dtype(last_name(code)), .big_endian = byte_order == ">"};
}

stored_array numpy_array(const pickled& data, const pickled& type, const pickled& shape, bool fortran_order,
                         const torch_archive& archive) {
  stored_array array{.element = numpy_element(type, archive.stated_type), .shape = parse_lengths(shape)};
  array.one_per_byte = array.element.bits() < 8;
  if (fortran_order) array.strides = column_major_strides(array.shape);
  source_ptr& copy = archive.copies[&data];
  if (!copy) copy = copy_bytes(data, archive.path);
  array.from = copy;
  return array;
}

std::optional<stored_array> from_numpy_call(std::string_view name, const pickled& arguments, const pickled* state,
                                            const torch_archive& archive) {
  if (name.ends_with(".multiarray._reconstruct") && state != nullptr) {
    return numpy_array(state->at(4), state->at(2), state->at(1), state->at(3).number != 0, archive);
  }
  if (!name.ends_with(".numeric._frombuffer")) return {};
  const std::string_view order = arguments.at(3).text;
  if (order != "C" && order != "F") throw no_tensors("a NumPy array with permuted axes");
  return numpy_array(arguments.at(0), arguments.at(1), arguments.at(2), order == "F", archive);
}

std::optional<stored_array> from_call(const pickled& callee, const pickled& arguments, const pickled* state,
                                      const torch_archive& archive, int depth) {
  if (depth > limits::nesting) refuse("nested deeper than the limit of {} levels", limits::nesting);
  if (callee.is != kind::global) return {};
  const std::string name = callee.global_name();
  if (name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_tensor") {
    return rebuild_tensor(arguments, false, archive);
  }
  if (name == "torch._utils._rebuild_tensor_v3") return rebuild_tensor(arguments, true, archive);
  if (name == "torch._tensor._rebuild_from_type_v2" || name == "torch._tensor._rebuild_from_type") {
    return from_call(arguments.at(0), arguments.at(2), nullptr, archive, depth + 1);
  }
  if (std::find(std::begin(wrappers), std::end(wrappers), name) != std::end(wrappers)) {
    const pickled& inner = arguments.at(0);
    if (inner.is == kind::call) return from_call(*inner.callee, *inner.arguments, inner.state, archive, depth + 1);
  }
  // A JAX array is (function, arguments, state) of a NumPy array.
  if (name == "jax._src.array._reconstruct_array") {
    return from_call(arguments.at(0), arguments.at(1), &arguments.at(2), archive, depth + 1);
  }
  if (name.starts_with("numpy.")) return from_numpy_call(name, arguments, state, archive);
  for (const auto& [function, cause] : unreadable_kinds) {
    if (name == function) throw no_tensors(cause);
  }
  return {};
}

}  // namespace

dims parse_lengths(const pickled& value) {
  const pickled& tuple = value.global_name() == "torch.Size" && value.is == kind::call ? value.arguments->at(0) : value;
  if (tuple.is != kind::sequence) refuse("damaged: expected a tuple of lengths");
  dims lengths;
  for (const pickled* const length : tuple.items) append_axis(lengths, length->as_integer());
  return lengths;
}

std::uint64_t storage_element_bytes(const pickled& persistent_id) { return storage_element(persistent_id).bits() / 8; }

bool is_storage(const pickled& value) {
  if (value.is != kind::persistent) return false;
  return value.arguments->is == kind::sequence && value.arguments->at(0).text == "storage";
}

std::optional<stored_array> as_array(const pickled& value, const torch_archive& archive) {
  if (is_storage(value)) return whole_storage(value, archive);
  if (value.is != kind::call) return {};
  return from_call(*value.callee, *value.arguments, value.state, archive, 0);
}

}  // namespace kernelscope::io
