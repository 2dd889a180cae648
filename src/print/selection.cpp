#include "print/selection.hpp"

#include <algorithm>
#include <optional>

#include "core/format.hpp"
#include "core/text.hpp"
#include "print/list_text.hpp"

namespace kernelscope {
namespace {

std::vector<std::string_view> items_of(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<std::string_view> items = split_list(text, ',');
  if (items.back().empty()) items.pop_back();
  return items;
}

int axis_in(const char* operation, const tensor_view& tensor, std::string_view text) {
  const std::optional<std::int64_t> number = parse_integer(text);
  if (!number) return tensor.axis(text);
  if (*number < -tensor.rank() || *number >= tensor.rank()) {
    fail(operation, "{} has no axis {}; expected a number below {}", to_string(tensor.shape()), *number, tensor.rank());
  }
  return static_cast<int>(*number < 0 ? *number + tensor.rank() : *number);
}

std::string axis_label(const tensor_view& tensor, int axis) {
  const std::string_view name = tensor.axis_name(axis);
  return formatted("axis {}{} of {}", axis, name.empty() ? "" : " (" + printable(name) + ")",
                   to_string(tensor.shape()));
}

[[noreturn]] void refuse_range(std::string_view text) {
  fail("slice", "\"{}\"; expected an index such as 3, a range such as 2:8 or ::-1, \"...\", or NAME=RANGE",
       printable(text));
}

axis_range parse_index(const tensor_view& tensor, int axis, std::string_view text) {
  const std::optional<std::int64_t> index = parse_integer(split_list(text, ':').front());
  if (!index) refuse_range(text);
  const std::int64_t length = tensor.shape()[axis];
  if (*index < -length || *index >= length) {
    fail("slice", "index {} on {}; expected {}", *index, axis_label(tensor, axis),
         length == 0 ? "a range, as it is empty" : formatted("{} to {}", -length, length - 1));
  }
  return {*index < 0 ? *index + length : *index, 1, 1, true};
}

struct written_range {
  std::optional<std::int64_t> start, stop, step;
};

written_range split_range(std::string_view text) {
  constexpr std::size_t most_parts = 3;
  std::vector<std::string_view> parts = split_list(text, ':');
  if (parts.size() > most_parts) refuse_range(text);
  parts.resize(most_parts);
  const auto number = [&](std::string_view part) {
    const std::optional<std::int64_t> value = parse_integer(part);
    if (!value && !part.empty()) refuse_range(text);
    return value;
  };
  const written_range range{number(parts[0]), number(parts[1]), number(parts[2])};
  if (range.step == 0) refuse_range(text);
  return range;
}

/// By NumPy's rules, on an axis that is not empty. Unset if it selects nothing.
std::optional<axis_range> resolve_range(const written_range& range, std::int64_t length) {
  const std::int64_t step = std::clamp(range.step.value_or(1), -length, length);
  const bool forward = step > 0;
  const std::int64_t lowest = forward ? 0 : -1, highest = length + lowest;
  const auto bound = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    if (!given) return otherwise;
    return std::clamp(*given < 0 ? *given + length : *given, lowest, highest);
  };
  const std::int64_t first = bound(range.start, forward ? lowest : highest);
  const std::int64_t end = bound(range.stop, forward ? highest : lowest);
  const std::int64_t distance = forward ? end - first : first - end;
  if (distance <= 0) return std::nullopt;
  const std::int64_t count = (distance - 1) / std::abs(step) + 1;
  return axis_range{first, count, count > 1 ? step : 1, false};
}

/// Unlike in NumPy, a range which selects nothing is an error.
axis_range parse_range(const tensor_view& tensor, int axis, std::string_view text) {
  if (text.find(':') == std::string_view::npos) return parse_index(tensor, axis, text);
  const written_range written = split_range(text);
  const std::int64_t length = tensor.shape()[axis];
  if (length == 0) return {};
  if (const std::optional<axis_range> range = resolve_range(written, length)) return *range;
  fail("slice", "{} selects nothing on {}; expected a range within 0:{}", printable(text), axis_label(tensor, axis),
       length);
}

std::vector<axis_range> parse_slice(const tensor_view& tensor, std::string_view text) {
  const std::vector<std::string_view> items = items_of(text);
  const auto is_named = [](std::string_view item) { return item.find('=') != std::string_view::npos; };
  const auto ellipses = std::ranges::count(items, "...");
  const auto placed = std::ssize(items) - std::ranges::count_if(items, is_named) - ellipses;
  if (ellipses > 1) fail("slice", "\"{}\"; expected \"...\" at most once", printable(text));
  if (placed > tensor.rank()) {
    fail("slice", "\"{}\" has {}; expected at most {} for {}", printable(text), counted(placed, "item"), tensor.rank(),
         to_string(tensor.shape()));
  }
  std::vector<axis_range> ranges;
  for (const std::int64_t length : tensor.shape()) ranges.push_back({0, length});
  bool given[max_rank] = {};
  int next = 0;
  for (const std::string_view item : items) {
    if (item == "...") {
      next += tensor.rank() - static_cast<int>(placed);
      continue;
    }
    const int axis = is_named(item) ? axis_in("slice", tensor, split_list(item, '=').front()) : next++;
    if (std::exchange(given[axis], true)) {
      fail("slice", "\"{}\" slices {} twice; expected each axis once", printable(text), axis_label(tensor, axis));
    }
    ranges[axis] = parse_range(tensor, axis, is_named(item) ? item.substr(item.find('=') + 1) : item);
  }
  return ranges;
}

}  // namespace

selection select(const tensor_view& tensor, std::string_view slice, std::string_view axes) {
  selection result{tensor, parse_slice(tensor, slice), {}};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (!result.ranges[axis].is_index) result.kept.push_back(axis);
  }
  if (items_of(axes).empty()) return result;
  std::vector<int> order;
  for (const std::string_view item : items_of(axes)) {
    const int axis = axis_in("axes", tensor, item);
    if (!result.ranges[axis].is_index) order.push_back(axis);
  }
  if (!std::ranges::is_permutation(order, result.kept)) {
    fail("axes", "\"{}\"; expected each of the axes {} once, by number or name", printable(axes),
         to_string(dims(result.kept)));
  }
  result.kept = order;
  return result;
}

tensor_view selection::view() const {
  tensor_view origin = whole;
  for (int axis = 0; axis < whole.rank() && whole.size() > 0; ++axis) {
    origin = origin.slice(axis, ranges[axis].first, ranges[axis].first + 1);
  }
  dims shape, strides;
  for (const int axis : kept) {
    shape.push_back(ranges[axis].count);
    strides.push_back(whole.strides()[axis] * ranges[axis].step);
  }
  return tensor_view(origin.data(), whole.type(), shape, strides, origin.bit_offset()).on(whole.device());
}

bool selection::is_whole() const { return view().size() == whole.size(); }

std::string selection::text() const {
  std::string result;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const axis_range& range = ranges[axis];
    const std::int64_t end = range.at(range.count - 1) + (range.step > 0 ? 1 : -1);
    result += axis == 0 ? "" : ", ";
    if (range.is_index) {
      result += std::to_string(range.first);
    } else if (range.count == whole.shape()[axis]) {
      result += ":";
    } else {
      result += formatted("{}:{}", range.first, end < 0 ? "" : std::to_string(end));
    }
    if (range.step != 1) result += formatted(":{}", range.step);
  }
  return "[" + result + "]";
}

}  // namespace kernelscope
