#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "io/formats/readers.hpp"
#include "io/formats/text/encoding.hpp"
#include "io/formats/text/table.hpp"
#include "io/refusal.hpp"
#include "io/stored_array.hpp"
#include "kernelscope/codec.hpp"

namespace kernelscope::io {
namespace {

written_number number_at(const text_row& row, std::size_t cell, char decimal_mark) {
  if (const std::optional<written_number> number = row.number(cell, decimal_mark)) return *number;
  if (row.cells[cell].empty()) refuse_empty_cell(row.line, row.indent + cell);
  if (row.number(cell, decimal_mark == '.' ? ',' : '.')) {
    refuse("line {}: {} does not have the decimal mark '{}' of the numbers before it", row.line,
           quoted_excerpt(row.cells[cell]), decimal_mark);
  }
  refuse("line {}: {} is not a number", row.line, quoted_excerpt(row.cells[cell]));
}

void check_columns(const text_row& row, const text_row& first) {
  if (row.indent != first.indent) {
    refuse_empty_cell(row.indent > first.indent ? row.line : first.line, std::min(row.indent, first.indent));
  }
  if (row.cells.size() != first.cells.size()) {
    refuse("line {} has {}, and line {} has {}", row.line, counted(std::ssize(row.cells), "value"), first.line,
           first.cells.size());
  }
}

/// Calls `take(number, line)` for each value in row-major order, and returns the rows and columns.
template <class Take>
dims for_each_value(const table_layout& layout, std::vector<std::string>& doubts, Take take) {
  row_reader reader = layout.data;
  const text_row first = reader.row();
  const std::size_t skipped = layout.indexed ? 1 : 0;
  std::int64_t rows = 0, first_empty_line = 0;
  std::optional<std::uint64_t> index;
  bool warned = false;
  do {
    const text_row& row = reader.row();
    if (row.cells.empty()) {
      // That is how pandas and spreadsheets write a row of missing values.
      if (first_empty_line == 0 && (row.indent > 0 || first.cells.size() == 1)) first_empty_line = row.line;
      continue;
    }
    if (first_empty_line != 0 && !std::exchange(warned, true)) {
      doubts.push_back(formatted("line {} is empty, and was skipped", first_empty_line));
    }
    if (layout.indexed) {
      const auto previous = std::exchange(index, number_at(row, 0, layout.decimal_mark).integer);
      if (!index || (previous && *index != *previous + 1)) {
        refuse("line {}: expected the first column to count the rows, but it has {}", row.line,
               quoted_excerpt(row.cells[0]));
      }
    }
    for (std::size_t cell = skipped; cell < row.cells.size(); ++cell) {
      take(number_at(row, cell, layout.decimal_mark), row.line);
    }
    check_columns(row, first);
    ++rows;
  } while (reader.advance());
  return {rows, first.cells.size() - skipped};
}

/// Whether printing some value of the dtype, to as many digits, gives this number.
bool could_be(const written_number& number, dtype type) {
  const double nearest = decode(type, encode(type, number.value));
  if (std::isnan(number.value) || std::isnan(nearest)) return std::isnan(number.value) && std::isnan(nearest);
  if (nearest == number.value || !is_floating(type)) return nearest == number.value;
  constexpr double half_a_digit = 0.500001;
  return std::abs(nearest - number.value) <= half_a_digit * std::pow(10.0, number.last_digit);
}

/// How much printing may have rounded the values, which a diff would take for a fault of the run.
class print_rounding {
 public:
  void add(const written_number& number) {
    if (!std::isfinite(number.value)) return;
    ++count_;
    squares_ += number.value * number.value;
    // "%g" drops trailing zeros, so only the most precise values show the format.
    last_digit_ = std::min(last_digit_, number.last_digit);
    digits_ = std::max(digits_, number.significant_digits);
  }

  /// Relative to the values, as a root mean square. Zero where it does not matter or cannot be told.
  double relative_error() const {
    constexpr int fewest_values = 32;
    constexpr double near_f32_noise = 1e-5;
    if (count_ < fewest_values || last_digit_ == 0 || squares_ == 0) return 0;
    const double step = std::max(std::pow(10.0, last_digit_) / std::sqrt(squares_ / count_), std::pow(10.0, -digits_));
    const double error = step / std::sqrt(12.0);
    return error > near_f32_noise ? error : 0;
  }

 private:
  std::int64_t count_ = 0, digits_ = 0;
  double squares_ = 0;
  int last_digit_ = 0;
};

/// The values in 64 bits each: as integers for as long as they all are.
class value_list {
 public:
  void add(const written_number& number) {
    if (type_ == dtype::i64 && number.value > 0 && number.integer >= std::uint64_t{1} << 63)
      type_ = any_negative_ ? widen() : dtype::u64;
    any_negative_ |= number.value < 0;
    if (type_ != dtype::f64 && (!number.integer || (type_ == dtype::u64 && any_negative_))) type_ = widen();
    codes_.push_back(type_ == dtype::f64 ? std::bit_cast<std::uint64_t>(number.value) : *number.integer);
  }

  dtype type() const { return type_; }

  held_bytes packed_as(dtype type) const {
    const int bits = info(type).bits;
    const auto bytes = std::make_shared<std::string>((codes_.size() * bits + 7) / 8, '\0');
    const bool same_codes = type == type_ || (!is_floating(type) && !is_floating(type_) && bits == 64);
    for (std::size_t index = 0; index < codes_.size(); ++index) {
      const std::size_t bit = index * bits;
      const std::uint64_t code = (same_codes ? codes_[index] : encode(type, decode(type_, codes_[index]))) << bit % 8;
      for (std::size_t byte = bit / 8; byte * 8 < bit + bits; ++byte)
        (*bytes)[byte] |= static_cast<char>(code >> (byte - bit / 8) * 8);
    }
    return {*bytes, bytes};
  }

 private:
  dtype widen() {
    for (std::uint64_t& code : codes_) code = std::bit_cast<std::uint64_t>(decode(type_, code));
    return dtype::f64;
  }

  std::vector<std::uint64_t> codes_;
  dtype type_ = dtype::i64;
  bool any_negative_ = false;
};

bool has_control_characters(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); });
}

/// Narrow floats often have no byte below 32, but half of them have the top bit set.
bool is_mostly_ascii(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char c) { return c >= 0x80; }) * 4 <= std::ssize(text);
}

}  // namespace

bool is_text(std::string_view bytes) {
  const std::string start = decode_start(bytes);
  return !start.empty() && !has_control_characters(start) && is_mostly_ascii(start);
}

tensor_set read_text(const source_ptr& file, const load_options& options) {
  const held_bytes held = file->hold();
  if (has_control_characters(decode_start(held.bytes))) {
    refuse("it has control characters; expected text in ASCII, UTF-8 or UTF-16");
  }
  const std::string text = decode_text(held.bytes);
  const table_layout layout = find_layout(text, options);
  std::vector<std::string> doubts = layout.doubts;

  value_list values;
  print_rounding rounding;
  // The stated dtype may be meant for the other side of a diff, so it must not change what this file says.
  std::optional<dtype> stated = options.type;
  const dims table = for_each_value(layout, doubts, [&](const written_number& number, std::int64_t line) {
    values.add(number);
    rounding.add(number);
    if (stated && !could_be(number, *stated)) {
      doubts.push_back(
          formatted("--dtype was not applied: {} on line {} is no {} value", number.value, line, info(*stated).name));
      stated.reset();
    }
  });
  if (stated == dtype::i64 && values.type() == dtype::u64) stated.reset();

  if (const double error = rounding.relative_error(); error > 0) {
    doubts.push_back(formatted(
        "it has few digits: printing alone may have made a relative error of {:.1g}; print with %.9g", error));
  }

  dims shape;
  for (const std::int64_t length : table) {
    if (length != 1) shape.push_back(length);
  }
  if (options.shape && checked_count(*options.shape) != checked_count(shape)) {
    refuse("--shape {} needs {} values, and the file has {}", to_string(*options.shape), checked_count(*options.shape),
           checked_count(shape));
  }
  const dtype type = stated.value_or(values.type());
  tensor_set set{.path = file->path(), .format = "text"};
  set.tensors.push_back(
      describe("", {in_memory(set.path, values.packed_as(type)), 0, {type}, options.shape.value_or(shape)}));
  for (const std::string& doubt : doubts) set.warnings.push_back(formatted("{}: {}", printable(set.path), doubt));
  return set;
}

}  // namespace kernelscope::io
