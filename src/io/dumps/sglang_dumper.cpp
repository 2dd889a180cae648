#include "core/format.hpp"
#include "core/text.hpp"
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

/// A module that layers share has the name of its first layer in every call. The tag says which layer called it.
void put_in_layer(std::string& name, const std::string& layer) {
  constexpr std::string_view list = "layers.";
  if (name.find(formatted("{}{}.", list, layer)) != std::string::npos) return;
  const std::size_t at = name.find(list);
  const std::size_t digits = at == std::string::npos ? 0 : leading_digits(name.substr(at + list.size()));
  if (digits > 0) {
    name.replace(at + list.size(), digits, layer);
  } else {
    name.insert(0, formatted("{}{}.", list, layer));
  }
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
  if (const auto layer = tags.find("layer_id"); layer != tags.end()) put_in_layer(file.name, layer->second);
  if (const auto older_step = tags.extract("forward_pass_id")) tags.emplace("step", older_step.mapped());
  // The other tags are the user's own, and must not pass for attributes that kernelscope gives a meaning.
  for (const auto& [tag, value] : tags) file.attributes[tag == "step" ? tag : "sglang." + tag] = value;
  return file;
}

}  // namespace

placements place_sglang_dumper(dump_folder& folder) {
  placements placed;
  for (const std::string& path : folder.paths) placed.push_back(place_dumped(path));
  return placed;
}

}  // namespace kernelscope::io
