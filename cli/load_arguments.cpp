#include <charconv>
#include <string_view>

#include "command.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::cli {
namespace {

/// Takes "2,3", "2x3", "[2, 3]" and "(6,)".
dims parse_shape(std::string_view text) {
  const auto refuse = [&] { fail("--shape", "\"{}\"; expected lengths such as 2,3,4", printable(text)); };
  std::string_view rest = text;
  if (rest.empty()) refuse();
  if ((rest.front() == '[' && rest.back() == ']') || (rest.front() == '(' && rest.back() == ')')) {
    rest = rest.substr(1, rest.size() - 2);
  }
  const auto skip_spaces = [&] {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
  };
  dims shape;
  for (skip_spaces(); !rest.empty(); skip_spaces()) {
    std::int64_t length = 0;
    const auto [end, problem] = std::from_chars(rest.data(), rest.data() + rest.size(), length);
    if (problem != std::errc() || length < 0) refuse();
    shape.push_back(length);
    rest.remove_prefix(end - rest.data());
    skip_spaces();
    if (rest.starts_with(',') || rest.starts_with('x')) rest.remove_prefix(1);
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
