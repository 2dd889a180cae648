#include "core/format.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/scanner.hpp"

namespace kernelscope::io {
namespace {

/// "step=0___rank=1___name=x". A value may itself start or end with an underscore.
std::map<std::string, std::string> parse_tags(std::string_view stem) {
  constexpr std::string_view separator = "___";
  std::map<std::string, std::string> tags;
  for (std::size_t equals = stem.find('='); equals != std::string_view::npos; equals = stem.find('=')) {
    const std::size_t next_equals = stem.find('=', stem.find(separator, equals));
    const std::size_t end = next_equals == std::string_view::npos ? stem.size() : stem.rfind(separator, next_equals);
    tags.emplace(stem.substr(0, equals), stem.substr(equals + 1, end - equals - 1));
    stem.remove_prefix(std::min(end + separator.size(), stem.size()));
  }
  return tags;
}

std::optional<placement> place_dumped(std::string_view path) {
  if (!path.ends_with(".pt")) return {};
  std::map<std::string, std::string> tags = parse_tags(without_extension(file_name(path)));
  const auto name = tags.extract("name"), index = tags.extract("dump_index"), rank = tags.extract("rank");
  const std::optional<int> position = index ? name_scanner(index.mapped()).number_after("") : std::nullopt;
  if (!name || !position) return {};

  name_scanner given(name.mapped());
  given.accept("non_intrusive__");
  placement file{
      .name = std::string(given.rest()), .order = {*position}, .origin = std::string(parent_of(path)), .key = "value"};
  if (rank) file.rank = name_scanner(rank.mapped()).number_after("");
  if (const auto layer = tags.find("layer_id"); layer != tags.end()) {
    const std::string prefix = formatted("layers.{}.", layer->second);
    if (file.name.find(prefix) == std::string::npos) file.name.insert(0, prefix);
  }
  if (const auto older_step = tags.extract("forward_pass_id")) tags.emplace("step", older_step.mapped());
  // The other tags are the user's own, and must not pass for attributes that kernelscope gives a meaning.
  for (const auto& [tag, value] : tags) file.attributes[tag == "step" ? tag : "sglang." + tag] = value;
  return file;
}

/// "TP0_PP0_Rank0_pid123/Pass00001.pt".
std::optional<placement> place_pass(std::string_view path) {
  name_scanner name(file_name(path)), process(file_name(parent_of(path)));
  const std::optional<int> pass = name.number_after("Pass");
  if (!pass || name.rest() != ".pt") return {};
  placement file{
      .order = {*pass}, .origin = std::string(parent_of(path)), .attributes = {{"step", std::to_string(*pass)}}};
  if (process.number_after("TP") && process.number_after("_PP")) file.rank = process.number_after("_Rank");
  if (!file.rank && !file.origin.empty()) return {};
  return file;
}

}  // namespace

placements place_sglang_dumper(const std::vector<std::string>& paths) {
  placements placed;
  for (const std::string& path : paths) placed.push_back(place_dumped(path));
  return placed;
}

placements place_sglang_hooks(const std::vector<std::string>& paths) {
  placements placed;
  for (const std::string& path : paths) placed.push_back(place_pass(path));
  return placed;
}

}  // namespace kernelscope::io
