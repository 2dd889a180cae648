#include <algorithm>
#include <bit>
#include <set>

#include "backend/cpu/parallel.hpp"
#include "io/coverage.hpp"
#include "io/cursor.hpp"
#include "io/formats/gguf_types.hpp"
#include "io/formats/readers.hpp"
#include "io/limits.hpp"
#include "io/omissions.hpp"
#include "io/order.hpp"
#include "io/stored_array.hpp"
#include "kernelscope/codec.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view magic = "GGUF";
constexpr std::uint64_t default_alignment = 32;

/// The types of metadata values, by their numbers in the file. A string and an array have no dtype.
constexpr std::uint32_t string_type = 8, array_type = 9;
constexpr std::optional<dtype> value_types[] = {dtype::u8,  dtype::i8,  dtype::u16,     dtype::i16, dtype::u32,
                                                dtype::i32, dtype::f32, dtype::boolean, {},         {},
                                                dtype::u64, dtype::i64, dtype::f64};

struct tensor_entry {
  std::string_view name;
  dims shape;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

std::string_view read_string(cursor& in) { return in.take(in.read<std::uint64_t>()); }

std::uint32_t read_value_type(cursor& in) {
  const auto type = in.read<std::uint32_t>();
  if (type >= std::size(value_types)) refuse("damaged: metadata of the unknown type {}", type);
  return type;
}

void skip_array(cursor& in, int depth) {
  if (depth == limits::nesting) refuse("arrays nested deeper than the limit of {} levels", limits::nesting);
  const std::uint32_t type = read_value_type(in);
  const auto count = in.read<std::uint64_t>();
  if (value_types[type]) in.take(count, info(*value_types[type]).bits / 8);
  for (std::uint64_t index = 0; type == string_type && index < count; ++index) read_string(in);
  for (std::uint64_t index = 0; type == array_type && index < count; ++index) skip_array(in, depth + 1);
}

/// Keeps the strings and single numbers as attributes, and returns the alignment of the data.
std::uint64_t read_metadata(cursor& in, std::uint64_t count, tensor_set& set) {
  std::uint64_t alignment = default_alignment;
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::string key(read_string(in));
    const std::uint32_t type = read_value_type(in);
    if (type == array_type) skip_array(in, 0);
    if (type == string_type) set.attributes[key] = read_string(in);
    if (!value_types[type]) continue;
    const dtype_info format = info(*value_types[type]);
    std::uint64_t code = 0;
    std::memcpy(&code, in.take(format.bits / 8).data(), format.bits / 8);
    set.attributes[key] =
        *value_types[type] == dtype::f32   ? formatted("{}", std::bit_cast<float>(static_cast<std::uint32_t>(code)))
        : *value_types[type] == dtype::f64 ? formatted("{}", std::bit_cast<double>(code))
        : format.kind == dtype_kind::signed_integer ? formatted("{}", detail::sign_extend(code, format.bits))
                                                    : formatted("{}", code);
    if (key == "general.alignment") alignment = code;
  }
  if (!std::has_single_bit(alignment)) refuse("damaged: general.alignment is {}; expected a power of two", alignment);
  return alignment;
}

tensor_entry read_entry(cursor& in) {
  tensor_entry entry{read_string(in)};
  within("tensor", entry.name, [&] {
    dims fastest_first;
    for (auto axes = in.read<std::uint32_t>(); axes > 0; --axes) append_axis(fastest_first, in.read<std::uint64_t>());
    for (int axis = fastest_first.size() - 1; axis >= 0; --axis) entry.shape.push_back(fastest_first[axis]);
  });
  entry.type = in.read<std::uint32_t>();
  entry.offset = in.read<std::uint64_t>();
  return entry;
}

loaded_tensor dequantize(const loaded_tensor& packed, const gguf_type& type, const dims& shape) {
  const std::int64_t blocks = packed.view.size() / type.block_bytes, blocks_per_task = (1 << 18) / type.block_values;
  const heap_bytes values(checked_count(shape) * sizeof(float));
  const auto* const in = static_cast<const unsigned char*>(packed.view.data());
  auto* const out = reinterpret_cast<float*>(values.data());
  cpu::parallel_for(ceil_div(blocks, blocks_per_task), [&](std::int64_t task) {
    for (std::int64_t block = task * blocks_per_task; block < std::min(blocks, (task + 1) * blocks_per_task); ++block) {
      type.decode_block(in + block * type.block_bytes, out + block * type.block_values);
    }
  });
  return {tensor_view(out, dtype::f32, shape).on(device::host()), values.held().owner};
}

stored_tensor describe_entry(const tensor_entry& entry, const gguf_type& type, const source_ptr& file,
                             std::uint64_t data_start) {
  const std::uint64_t start = data_start + std::min(entry.offset, file->size());
  if (type.plain) return describe(std::string(entry.name), {file, start, {*type.plain}, entry.shape});
  if (entry.shape.empty() || entry.shape[entry.shape.size() - 1] % type.block_values != 0) {
    refuse("the rows of shape {} are not whole {} blocks of {}", to_string(entry.shape), type.name, type.block_values);
  }
  const dims blocks{checked_count(entry.shape) / type.block_values, type.block_bytes};
  stored_tensor tensor = describe(std::string(entry.name), {file, start, {dtype::u8}, blocks});
  tensor.type = dtype::f32;
  tensor.shape = entry.shape;
  tensor.attributes["quantization"] = type.name;
  tensor.read = [read_blocks = tensor.read, &type, shape = entry.shape, file] {
    const loaded_tensor packed = read_blocks();
    return within(file->path(), [&] { return dequantize(packed, type, shape); });
  };
  return tensor;
}

/// The file states where each tensor starts, and only its type says how long it is. Forks of ggml give a type's number
/// to blocks of another size, so a tensor must fit the room up to the next one.
class data_section {
 public:
  data_section(const std::vector<tensor_entry>& entries, std::uint64_t size, std::uint64_t alignment)
      : size_(size), alignment_(alignment) {
    for (const tensor_entry& entry : entries) {
      if (std::ranges::count(entry.shape, 0) == 0) starts_.insert(entry.offset);
    }
  }

  void take(const tensor_entry& entry, const gguf_type& type) {
    const std::uint64_t blocks = checked_count(entry.shape) / type.block_values;
    const std::uint64_t needed = type.plain ? packed_bytes(entry.shape, {*type.plain}) : blocks * type.block_bytes;
    if (needed == 0) return;
    if (needed > room_of(entry)) {
      refuse("damaged: shape {} of {} needs {} bytes, and the next tensor starts after {}", to_string(entry.shape),
             type.name, needed, room_of(entry));
    }
    // The gguf package still has the size of a block from before ggml made its two factors f16.
    constexpr std::uint64_t old_q8_1_bytes = 40;
    const bool has_room_to_spare = room_of(entry) > round_up(needed, alignment_);
    if (type.name == std::string_view("Q8_1") && has_room_to_spare && room_of(entry) >= blocks * old_q8_1_bytes) {
      throw no_tensors("Q8_1 in blocks that are larger than ggml's");
    }
    read_.add(entry.offset, round_up(needed, alignment_));
  }

  void pass_over(const tensor_entry& entry) { read_.add(entry.offset, room_of(entry)); }

  std::uint64_t unread_bytes() { return read_.unread_bytes(size_); }

 private:
  std::uint64_t room_of(const tensor_entry& entry) const {
    const auto next = starts_.upper_bound(entry.offset);
    return std::max(next == starts_.end() ? size_ : *next, entry.offset) - entry.offset;
  }

  std::uint64_t size_, alignment_;
  std::set<std::uint64_t> starts_;
  coverage read_;
};

}  // namespace

bool is_gguf(std::string_view bytes) { return bytes.starts_with(magic); }

tensor_set read_gguf(const source_ptr& file, const load_options&) {
  const held_bytes held = file->hold();
  cursor in(held.bytes, "the header");
  if (in.take(magic.size()) != magic) refuse("it does not start as a GGUF file does");
  const auto version = in.read<std::uint32_t>();
  if (version == 3 << 24) refuse("big-endian GGUF is not supported");
  if (version != 2 && version != 3) refuse("GGUF version {}; expected 2 or 3", version);
  const auto tensor_count = in.read<std::uint64_t>(), metadata_count = in.read<std::uint64_t>();

  tensor_set set{.path = file->path(), .format = "gguf"};
  const std::uint64_t alignment = read_metadata(in, metadata_count, set);
  std::vector<tensor_entry> entries;
  while (entries.size() < tensor_count) entries.push_back(read_entry(in));
  const std::uint64_t data_start = round_up(in.position(), alignment);

  omissions left_out;
  data_section data(entries, file->size() - std::min(data_start, file->size()), alignment);
  for (const tensor_entry& entry : entries) {
    within("tensor", entry.name, [&] {
      try {
        const gguf_type* const type = find_gguf_type(entry.type);
        if (type == nullptr) throw no_tensors(formatted("type {} is not supported", entry.type));
        stored_tensor tensor = describe_entry(entry, *type, file, data_start);
        data.take(entry, *type);
        set.tensors.push_back(std::move(tensor));
      } catch (const no_tensors& unreadable) {
        left_out.add(entry.name, unreadable.cause());
        data.pass_over(entry);
      }
    });
  }
  left_out.report(set, "tensor");
  report_unread(set, set.path, data.unread_bytes());
  refuse_repeated_names(set);
  keep_stored_order(set);
  return set;
}

}  // namespace kernelscope::io
