#include "io/formats/npy.hpp"

#include <charconv>
#include <utility>

#include "io/cursor.hpp"
#include "io/formats/readers.hpp"
#include "io/limits.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

constexpr std::pair<std::string_view, element_type> npy_types[] = {
    {"f8", {dtype::f64}},     {"f4", {dtype::f32}},       {"f2", {dtype::f16}},        {"V2", {dtype::bf16}},
    {"i1", {dtype::i8}},      {"i2", {dtype::i16}},       {"i4", {dtype::i32}},        {"i8", {dtype::i64}},
    {"u1", {dtype::u8}},      {"u2", {dtype::u16}},       {"u4", {dtype::u32}},        {"u8", {dtype::u64}},
    {"b1", {dtype::boolean}}, {"c8", {dtype::f32, true}}, {"c16", {dtype::f64, true}}, {"f1", {dtype::e5m2}},
};

/// The header is the text of a Python dict, with three keys.
class header_parser {
 public:
  explicit header_parser(std::string_view text) : rest_(text) {}

  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<dims> shape;

  void parse() {
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[") || accept("(")) throw no_tensors("a structured dtype, with fields, is not supported");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape = tuple();
      } else {
        refuse("the header has the unknown key {}", quoted_excerpt(key));
      }
      accept(",");
    }
    if (!descr || !fortran_order || !shape) refuse("the header lacks one of descr, fortran_order and shape");
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void refuse_here(std::string_view expected) const {
    refuse("damaged header: expected {} at {}", expected, quoted_excerpt(rest_.substr(0, 20)));
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_here(token);
  }

  std::string_view string() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  dims tuple() {
    dims lengths;
    expect("(");
    while (!accept(")")) {
      std::uint64_t length = 0;
      const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (problem != std::errc()) refuse_here("a length from 0 to 2^63");
      rest_.remove_prefix(end - rest_.data());
      append_axis(lengths, length);
      accept("L");
      if (!accept(",") && !rest_.starts_with(')')) refuse_here(",");
    }
    return lengths;
  }

  std::string_view rest_;
};

/// ml_dtypes gives an element under a byte a whole byte, and a view has them packed.
stored_tensor packed_from_bytes(stored_array array) {
  const dtype type = std::exchange(array.element.type, dtype::u8);
  stored_tensor tensor = describe("", array);
  tensor.type = type;
  tensor.read = [type, read_bytes = tensor.read] {
    const loaded_tensor wide = read_bytes();
    const auto* const codes = static_cast<const unsigned char*>(wide.view.data());
    const int bits = info(type).bits;
    const std::uint64_t size = packed_bytes(wide.view.shape(), {type}) + 1;
    const heap_bytes packed(size);
    std::memset(packed.data(), 0, size);
    for (std::int64_t index = 0; index < wide.view.size(); ++index) {
      const unsigned shifted = (codes[index] & ((1U << bits) - 1)) << index * bits % 8;
      packed.data()[index * bits / 8] |= static_cast<char>(shifted);
      packed.data()[index * bits / 8 + 1] |= static_cast<char>(shifted >> 8);
    }
    const tensor_view values(packed.data(), type, wide.view.shape(), wide.view.strides());
    return loaded_tensor{values.on(device::host()), packed.held().owner};
  };
  return tensor;
}

std::string_view numpy_code(dtype type) {
  for (const auto& [code, element] : npy_types) {
    // NumPy cannot load the "f1" that it saves.
    if (element.type == type && code != "f1") return code;
  }
  return {};
}

}  // namespace

element_type parse_numpy_dtype(std::string_view descr, std::optional<dtype> stated) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code == "V1") {
    if (stated && info(*stated).bits <= 8) return {*stated};
    refuse("dtype {} may be any format of 8 bits or fewer; say which with --dtype", quoted_excerpt(descr));
  }
  for (const auto& [known, element] : npy_types) {
    if (code == known) return {element.type, element.complex, descr.starts_with('>')};
  }
  if (code.starts_with('O')) throw no_tensors("it holds pickled Python objects, not numbers");
  if (code.starts_with('U') || code.starts_with('S')) {
    throw no_tensors(formatted("dtype {} is for strings, not numbers", quoted_excerpt(descr)));
  }
  throw no_tensors(formatted("dtype {} is not supported", quoted_excerpt(descr)));
}

bool is_npy(std::string_view bytes) { return bytes.starts_with(npy_magic); }

tensor_set read_npy(const source_ptr& file, const load_options& options) {
  constexpr std::uint64_t longest_preamble = 12;
  held_bytes held = file->head(longest_preamble);
  cursor in(held.bytes, "the header");
  if (in.take(npy_magic.size()) != npy_magic) refuse("it does not start as an npy file does");
  const int version = in.read<std::uint8_t>();
  in.take(1);
  if (version < 1 || version > 3) refuse("npy version {}; expected 1, 2 or 3", version);
  const std::uint64_t header_bytes = version == 1 ? in.read<std::uint16_t>() : in.read<std::uint32_t>();
  if (header_bytes > limits::npy_header_bytes) {
    refuse("a header of {} bytes is too large: the limit is {}", header_bytes, limits::npy_header_bytes);
  }
  const std::uint64_t data_start = in.position() + header_bytes;
  held = file->head(data_start);
  header_parser header(cursor(held.bytes, "the header", in.position()).take(header_bytes));
  header.parse();

  stored_array array{file, data_start, parse_numpy_dtype(*header.descr, options.type), *header.shape};
  if (*header.fortran_order) array.strides = column_major_strides(array.shape);
  const bool under_a_byte = array.element.bits() < 8;
  tensor_set set{.path = file->path(), .format = "npy"};
  set.tensors.push_back(under_a_byte ? packed_from_bytes(array) : describe("", array));
  const std::uint64_t end =
      data_start + packed_bytes(array.shape, under_a_byte ? element_type{dtype::u8} : array.element);
  if (end < file->size()) {
    set.warnings.push_back(
        formatted("{}: {} bytes after the first array were not read", printable(set.path), file->size() - end));
  }
  return set;
}

bool fits_npy(dtype type) { return !numpy_code(type).empty(); }

std::string npy_header(dtype type, const dims& shape) {
  constexpr std::size_t preamble = 10, alignment = 64;
  std::string lengths;
  for (const std::int64_t length : shape) lengths += formatted("{}, ", length);
  std::string text = formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                               info(type).bits == 8 ? '|' : '<', numpy_code(type), lengths);
  text.append(alignment - 1 - (preamble + text.size()) % alignment, ' ').push_back('\n');
  const char fields[] = {1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return std::string(npy_magic).append(fields, sizeof fields).append(text);
}

}  // namespace kernelscope::io
