#include <algorithm>
#include <string_view>

#include "command.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "print/list_text.hpp"

namespace kernelscope::cli {
namespace {

/// Takes "2,3", "2x3", "[2, 3]" and "(6,)".
dims parse_shape(const std::string& text) {
  const auto refuse = [&] { fail("--shape", "\"{}\"; expected lengths such as 2,3,4", printable(text)); };
  if (text.empty()) refuse();
  const bool bracketed = (text.front() == '[' && text.back() == ']') || (text.front() == '(' && text.back() == ')');
  std::string list = bracketed ? text.substr(1, text.size() - 2) : text;
  std::ranges::replace(list, 'x', ',');
  std::vector<std::string_view> lengths = split_list(list, ',');
  if (lengths.back().empty()) lengths.pop_back();
  dims shape;
  for (const std::string_view item : lengths) {
    const std::int64_t length = parse_integer(item).value_or(-1);
    if (length < 0) refuse();
    shape.push_back(length);
  }
  return shape;
}

}  // namespace

void load_arguments::add_to(std::vector<argument>& arguments) {
  arguments.push_back({"--dtype", &type, "The dtype of files that do not state one", "DTYPE"});
  arguments.push_back({"--shape", &shape, "The shape of files that do not state one, such as 2,3,4", "SHAPE"});
}

load_options load_arguments::parse() const {
  load_options options;
  if (type) options.type = parse_dtype(*type);
  if (shape) options.shape = parse_shape(*shape);
  return options;
}

}  // namespace kernelscope::cli
