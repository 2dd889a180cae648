#include "trace/format/trace_format.hpp"

#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view rank_prefix = "rank", file_suffix = ".safetensors";

}  // namespace

std::string rank_folder_name(int rank) { return formatted("{}{}", rank_prefix, rank); }

std::optional<int> rank_of_folder(std::string_view name) {
  const auto rank = name.starts_with(rank_prefix) ? whole_number(name.substr(rank_prefix.size())) : std::nullopt;
  return rank && std::in_range<int>(*rank) ? std::optional(static_cast<int>(*rank)) : std::nullopt;
}

std::string group_folder_name(int group) { return formatted("group{}", group); }

std::string trace_file_name(std::int64_t number) { return formatted("{:06}{}", number, file_suffix); }

std::optional<std::int64_t> number_of_trace_file(std::string_view name) {
  if (!name.ends_with(file_suffix)) return std::nullopt;
  return whole_number(name.substr(0, name.size() - file_suffix.size()));
}

std::string numbered_name(std::string_view name, std::int64_t occurrence) {
  // A name that looks numbered could collide with one that is, and safetensors reserves the other.
  const bool plain = occurrence == 1 && traced_name(name) == name && name != "__metadata__";
  return plain ? std::string(name) : formatted("{}#{}", name, occurrence);
}

std::string_view traced_name(std::string_view stored) {
  const std::size_t mark = stored.rfind('#');
  if (mark == std::string_view::npos) return stored;
  const std::string_view repeat = stored.substr(mark + 1);
  return !repeat.empty() && leading_digits(repeat) == repeat.size() ? stored.substr(0, mark) : stored;
}

}  // namespace kernelscope::io
