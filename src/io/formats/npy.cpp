#include "io/formats/npy.hpp"

#include <charconv>

#include "io/coverage.hpp"
#include "io/cursor.hpp"
#include "io/formats/readers.hpp"
#include "io/formats/records.hpp"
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

stored_array parse_npy_header(const source_ptr& file, const load_options& options) {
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
  array.one_per_byte = array.element.bits() < 8;
  return array;
}

std::uint64_t end_of(const stored_array& array) {
  return array.offset + packed_bytes(array.shape, array.one_per_byte ? element_type{dtype::u8} : array.element);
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

tensor_set read_npy_array(const source_ptr& file, const load_options& options) {
  const stored_array array = parse_npy_header(file, options);
  tensor_set set{.path = file->path(), .format = "npy"};
  set.tensors.push_back(describe("", array));
  report_unread(set, set.path, file->size() - end_of(array));
  return set;
}

tensor_set read_npy(const source_ptr& file, const load_options& options) {
  // Whatever the user states, an element of unstated dtype takes one byte.
  const auto length_of = [](const source_ptr& rest) { return end_of(parse_npy_header(rest, {dtype::u8})); };
  return read_records(split_records(file, is_npy, length_of), options, read_npy_array);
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
