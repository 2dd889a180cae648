#include "print/list_text.hpp"

namespace kernelscope {
namespace {

/// A script or an env file with CRLF line ends leaves a CR at the end of each value.
std::string_view without_blanks(std::string_view item) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = item.find_first_not_of(blanks);
  if (first == std::string_view::npos) return item.substr(item.size());
  return item.substr(first, item.find_last_not_of(blanks) + 1 - first);
}

}  // namespace

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> items;
  while (true) {
    const std::size_t end = text.find(separator);
    items.push_back(without_blanks(text.substr(0, end)));
    if (end == std::string_view::npos) return items;
    text.remove_prefix(end + 1);
  }
}

}  // namespace kernelscope
