#include "io/trace_format.hpp"

#include <charconv>

#include "core/format.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view rank_prefix = "rank", file_suffix = ".safetensors";

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

template <class Number>
std::optional<Number> parse_digits(std::string_view text) {
  Number number = 0;
  const bool fits =
      is_digits(text) && std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{};
  return fits ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string rank_folder_name(int rank) { return formatted("{}{}", rank_prefix, rank); }

std::optional<int> rank_of_folder(std::string_view name) {
  return name.starts_with(rank_prefix) ? parse_digits<int>(name.substr(rank_prefix.size())) : std::nullopt;
}

std::string trace_file_name(std::int64_t number) { return formatted("{:06}{}", number, file_suffix); }

std::optional<std::int64_t> number_of_trace_file(std::string_view name) {
  if (!name.ends_with(file_suffix)) return std::nullopt;
  return parse_digits<std::int64_t>(name.substr(0, name.size() - file_suffix.size()));
}

std::string numbered_name(std::string_view name, std::int64_t occurrence) {
  // A name that looks numbered could collide with one that is, and safetensors reserves the other.
  const bool plain = occurrence == 1 && traced_name(name) == name && name != "__metadata__";
  return plain ? std::string(name) : formatted("{}#{}", name, occurrence);
}

std::string_view traced_name(std::string_view stored) {
  const std::size_t mark = stored.rfind('#');
  return mark != std::string_view::npos && is_digits(stored.substr(mark + 1)) ? stored.substr(0, mark) : stored;
}

}  // namespace kernelscope::io
