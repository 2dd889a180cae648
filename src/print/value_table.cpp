#include <algorithm>
#include <cmath>

#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/summarize.hpp"
#include "print/columns.hpp"
#include "print/excerpt.hpp"

namespace kernelscope {
namespace {

constexpr std::string_view column_gap = "  ";
constexpr std::string_view left_out = "...";

std::string bits_text(scalar value) {
  const dtype_info format = info(value.type);
  const int fields[] = {format.mantissa_bits, format.mantissa_bits + format.exponent_bits};
  std::string text;
  for (int bit = format.bits - 1; bit >= 0; --bit) {
    text += (value.code >> bit & 1) != 0 ? '1' : '0';
    const bool field_ends = is_floating(value.type) ? bit == fields[0] || bit == fields[1] : bit % 8 == 0;
    if (bit > 0 && field_ends) text += '_';
  }
  return text;
}

std::string element_text(scalar value, const print_options& options) {
  if (options.notation == notation::hex) return formatted("0x{:0{}x}", value.code, (info(value.type).bits + 3) / 4);
  if (options.notation == notation::bits) return bits_text(value);
  const bool rounded = options.digits && is_floating(value.type) && std::isfinite(static_cast<double>(value));
  return rounded ? formatted("{:.{}g}", static_cast<double>(value), *options.digits) : to_string(value);
}

/// Numbers that line up on their decimal points. Words and headings end there too, where they fit.
class aligned_texts {
 public:
  void add(std::string text) {
    make_room_for(text);
    if (text.find_first_of("0123456789") != std::string::npos) {
      before_ = std::max(before_, point_of(text));
      after_ = std::max(after_, text.size() - point_of(text));
    }
    texts_.push_back(std::move(text));
  }
  void make_room_for(std::string_view heading) { longest_ = std::max(longest_, heading.size()); }
  std::size_t width() const { return std::max(before_ + after_, longest_); }

  void append_to(std::string& line, std::size_t index) const { append_to(line, texts_[index]); }
  void append_to(std::string& line, std::string_view text) const {
    const std::size_t point = width() - after_, indent = point - std::min(point, point_of(text));
    line.append(indent, ' ').append(text).append(width() - indent - text.size(), ' ');
  }

 private:
  static std::size_t point_of(std::string_view text) {
    const bool is_decimal = text.find_first_not_of("0123456789.e+-") == std::string_view::npos;
    return is_decimal ? std::min(text.find_first_of(".e"), text.size()) : text.size();
  }

  std::vector<std::string> texts_;
  std::size_t before_ = 0, after_ = 0, longest_ = 0;
};

std::string ended(std::string line) { return line.erase(line.find_last_not_of(' ') + 1) + "\n"; }

bool follows_gap(const std::vector<std::int64_t>& positions, std::size_t at) {
  return at > 0 && positions[at] != positions[at - 1] + 1;
}

class table {
 public:
  table(const excerpt& shown, const print_options& options, bool highlight, stream on)
      : shown_(shown),
        from_(shown.from),
        across_(from_.kept.back()),
        columns_(shown.positions.back()),
        rows_(shown.codes.size() / columns_.size()),
        highlight_(highlight) {
    for (const std::uint64_t code : shown.codes) cells_.add(element_text({from_.whole.type(), code}, options));
    cells_.make_room_for(longest_column_label());
    for (int axis = 0; axis < from_.whole.rank(); ++axis) {
      const axis_range& range = from_.ranges[axis];
      const std::int64_t largest = axis == across_ ? 0 : std::max(range.first, range.at(range.count - 1));
      names_.push_back(printable(from_.whole.axis_name(axis)));
      index_widths_.push_back(std::max(display_width(names_.back()), std::to_string(largest).size()));
    }
    if (options.row_sums) add_sums(options.digits.value_or(6), on);
    fit(options.line_width);
  }

  std::string text() const {
    if (rows_ == 1 && per_line_ < columns_.size()) return wrapped_row();
    std::string result;
    for (std::size_t first = 0; first < columns_.size(); first += per_line_) {
      const std::size_t end = std::min(first + per_line_, columns_.size());
      result.append(first > 0 ? "\n" : "").append(heading(first, end));
      for (std::size_t row = 0; row < rows_; ++row) result += separator_before(row) + line(row, ":", first, end);
    }
    return result;
  }

 private:
  std::string column_label(std::size_t column) const {
    return std::to_string(from_.ranges[across_].at(columns_[column]));
  }

  std::string longest_column_label() const {
    return column_label(from_.ranges[across_].step > 0 ? columns_.size() - 1 : 0);
  }

  /// In the whole tensor, and 0 along the axis that runs across.
  dims index_of(std::size_t row) const {
    dims index;
    for (const axis_range& range : from_.ranges) index.push_back(range.first);
    index[across_] = 0;
    for (std::size_t i = from_.kept.size() - 1; i-- > 0; row /= shown_.positions[i].size()) {
      index[from_.kept[i]] = from_.ranges[from_.kept[i]].at(shown_.positions[i][row % shown_.positions[i].size()]);
    }
    return index;
  }

  void add_sums(int digits, stream on) {
    for (std::size_t row = 0; row < rows_; ++row) {
      const dims index = index_of(row);
      tensor_view whole_row = from_.whole;
      for (int axis = index.size() - 1; axis >= 0; --axis) {
        if (axis != across_) whole_row = whole_row.select(axis, index[axis]);
      }
      const summary totals = summarize(whole_row, on);
      // Whole numbers keep all their digits while a double can vouch for them.
      const auto text_of = [&](double sum) {
        const bool exact = !is_floating(totals.type) && totals.sum_of_squares < 0x1p53;
        return formatted("{:.{}g}", sum, exact ? 17 : digits);
      };
      sums_.add(text_of(totals.sum));
      squares_.add(text_of(totals.sum_of_squares));
      nonfinite_.push_back(totals.count - totals.finite_count);
    }
    sums_.make_room_for("sum");
    squares_.make_room_for("squares");
  }

  void fit(std::size_t line_width) {
    const auto columns_that_fit = [&] {
      const bool has_gap = follows_gap(columns_, columns_.size() / 2);
      const std::size_t sums = nonfinite_.empty() ? 0 : sums_.width() + squares_.width() + 3 * column_gap.size() + 1;
      const std::size_t fixed =
          display_width(gutter(names_)) + sums + (has_gap ? column_gap.size() + left_out.size() : 0);
      return std::max<std::size_t>((line_width - std::min(fixed, line_width)) / (cells_.width() + column_gap.size()),
                                   1);
    };
    if (rows_ == 1 && columns_that_fit() < columns_.size()) {
      index_widths_[across_] = std::max(index_widths_[across_], longest_column_label().size() + 1);
    }
    per_line_ = columns_that_fit();
  }

  std::string gutter(const std::vector<std::string>& items) const {
    std::string text = "[";
    for (std::size_t axis = 0; axis < items.size(); ++axis) {
      text.append(axis > 0 ? ", " : "").append(aligned_right(items[axis], index_widths_[axis]));
    }
    return text + "]";
  }

  std::string heading(std::size_t first, std::size_t end) const {
    std::string text = gutter(names_);
    if (std::ranges::all_of(names_, &std::string::empty)) text.assign(text.size(), ' ');
    for (std::size_t column = first; column < end; ++column) {
      if (follows_gap(columns_, column)) text.append(column_gap).append(left_out);
      cells_.append_to(text.append(column_gap), column_label(column));
    }
    if (end == columns_.size() && !nonfinite_.empty()) {
      sums_.append_to(text.append("  |  "), "sum");
      squares_.append_to(text.append(column_gap), "squares");
    }
    return ended(std::move(text));
  }

  /// Dots where rows are left out, and an empty line between two matrices.
  std::string separator_before(std::size_t row) const {
    const std::size_t inner = from_.kept.size() - 2;
    for (std::size_t i = inner + 1; i-- > 0 && row > 0; row /= shown_.positions[i].size()) {
      const std::size_t at = row % shown_.positions[i].size();
      if (at == 0) continue;
      const bool new_matrix = i != inner && shown_.positions[inner].size() > 1;
      if (follows_gap(shown_.positions[i], at)) return new_matrix ? "\n...\n\n" : "...\n";
      return new_matrix ? "\n" : "";
    }
    return "";
  }

  std::string line(std::size_t row, const std::string& across_label, std::size_t first, std::size_t end) const {
    std::vector<std::string> index;
    for (const std::int64_t number : index_of(row)) index.push_back(std::to_string(number));
    index[across_] = across_label;
    std::string text = gutter(index);
    for (std::size_t column = first; column < end; ++column) {
      if (follows_gap(columns_, column)) text.append(column_gap).append(left_out);
      const std::size_t cell = row * columns_.size() + column;
      const bool marked = highlight_ && !std::isfinite(decode(from_.whole.type(), shown_.codes[cell]));
      text.append(column_gap).append(marked ? alarm_colour : "");
      cells_.append_to(text, cell);
      text.append(marked ? plain_colour : "");
    }
    if (end == columns_.size() && !nonfinite_.empty()) {
      sums_.append_to(text.append(rows_ == 1 && first > 0 ? "  |  sum " : "  |  "), row);
      squares_.append_to(text.append(rows_ == 1 && first > 0 ? "  squares " : "  "), row);
      if (nonfinite_[row] > 0) text += formatted("  (without {} NaN or inf)", nonfinite_[row]);
    }
    return ended(std::move(text));
  }

  /// A lone row needs no heading above each part: its lines say where they start.
  std::string wrapped_row() const {
    std::string result;
    for (std::size_t first = 0; first < columns_.size(); first += per_line_) {
      result += line(0, column_label(first) + ":", first, std::min(first + per_line_, columns_.size()));
    }
    return result;
  }

  const excerpt& shown_;
  const selection& from_;
  int across_;
  const std::vector<std::int64_t>& columns_;
  std::size_t rows_;
  bool highlight_;
  std::size_t per_line_ = 1;
  std::vector<std::string> names_;
  std::vector<std::size_t> index_widths_;
  aligned_texts cells_, sums_, squares_;
  /// For each row, if sums are shown.
  std::vector<std::int64_t> nonfinite_;
};

}  // namespace

std::string value_table(const excerpt& shown, const print_options& options, bool highlight, stream on) {
  if (shown.codes.empty()) return "";
  if (shown.from.kept.empty()) return element_text({shown.from.whole.type(), shown.codes[0]}, options) + "\n";
  return table(shown, options, highlight, on).text();
}

}  // namespace kernelscope
