#include <algorithm>
#include <set>

#include "io/dumps/layout.hpp"
#include "io/dumps/scanner.hpp"
#include "io/formats/torch_checkpoint.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view separators = "/._-";

/// Where a path says "rank3", "rank_3" or "Rank-3".
struct rank_mark {
  std::size_t begin, end;
  int rank;
  /// Whether it is all of a folder's or file's name. Otherwise it may be a LoRA's rank, or a tensor's.
  bool whole;
};

std::optional<rank_mark> find_rank(std::string_view path) {
  std::optional<rank_mark> partial;
  for (std::size_t begin = 0; begin < path.size();
       begin = std::min(path.find_first_of(separators, begin), path.size()) + 1) {
    name_scanner word(path.substr(begin));
    if (!word.accept("rank") && !word.accept("Rank")) continue;
    if (!word.accept("_") && !word.accept("-")) word.accept("=");
    const std::optional<int> rank = word.number_after("");
    if (!rank || (!word.rest().empty() && word.rest().find_first_of(separators) != 0)) continue;
    const bool whole = (begin == 0 || path[begin - 1] == '/') && (word.rest().empty() || word.rest().starts_with('/'));
    const rank_mark mark{begin, path.size() - word.rest().size(), *rank, whole};
    if (whole) return mark;
    if (!partial) partial = mark;
  }
  return partial;
}

/// One of the separators beside the mark goes with it.
std::string without(std::string_view path, const rank_mark& mark) {
  std::string rest(path);
  const bool starts_part = mark.begin == 0 || path[mark.begin - 1] == '/';
  const bool take_following = mark.begin == 0 || (starts_part && mark.end < path.size());
  return rest.erase(take_following ? mark.begin : mark.begin - 1, mark.end - mark.begin + 1);
}

/// The files of PyTorch's distributed checkpoints, whose own names are no part of their tensors'. Ranks that do not
/// coordinate write __0.metadata and so on, and shards in Hugging Face's format are shard-00001-model-00001-of-00002.
std::optional<placement> place_checkpoint_file(std::string_view path) {
  const std::string folder(parent_of(path));
  name_scanner name(without_extension(file_name(path)));
  if (name.rest() == checkpoint_metadata) return placement{folder};
  if (const std::optional<int> rank = name.number_after("__")) {
    return name.rest() == checkpoint_metadata ? std::optional(placement{folder, rank}) : std::nullopt;
  }
  const std::optional<int> shard = name.number_after("shard-");
  if (shard > 0 && name.rest().starts_with("-model-") && find_part(name.rest())) return placement{folder, *shard - 1};
  return {};
}

void refuse_missing_parts(const std::vector<std::string>& paths) {
  std::map<std::pair<std::string_view, int>, std::set<int>> present;
  for (const std::string& path : paths) {
    // A rank writes only the parts that it has shards of.
    if (place_checkpoint_file(path)) continue;
    if (const auto mark = find_part(without_extension(path))) present[{mark->whole, mark->parts}].insert(mark->part);
  }
  for (const auto& [name, parts] : present) {
    if (std::ssize(parts) < name.second) {
      refuse("incomplete: it has {} of the {} parts of {}", parts.size(), name.second, quoted_excerpt(name.first));
    }
  }
}

}  // namespace

std::optional<part_mark> find_part(std::string_view stem) {
  const std::size_t of = stem.rfind("-of-");
  const std::size_t dash = of == std::string_view::npos || of == 0 ? std::string_view::npos : stem.rfind('-', of - 1);
  if (dash == std::string_view::npos) return {};
  name_scanner numbers(stem.substr(dash));
  const auto part = numbers.number_after("-"), parts = numbers.number_after("-of-");
  if (!part || !parts || !numbers.rest().empty()) return {};
  return part_mark{stem.substr(0, dash), *part, *parts};
}

placements place_plain(const std::vector<std::string>& paths) {
  refuse_missing_parts(paths);
  std::vector<std::optional<rank_mark>> marks;
  marks.reserve(paths.size());
  for (const std::string& path : paths) marks.push_back(find_rank(without_extension(path)));
  const bool all_ranked = std::all_of(marks.begin(), marks.end(), [](const auto& mark) { return mark.has_value(); }) &&
                          std::any_of(marks.begin(), marks.end(), [](const auto& mark) { return mark->rank <= 1; });

  placements placed;
  std::map<std::pair<std::optional<int>, std::string>, std::set<std::string_view>> extensions;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    const std::string_view stem = without_extension(paths[index]);
    if (std::optional<placement> of_checkpoint = place_checkpoint_file(paths[index])) {
      placed.push_back(std::move(of_checkpoint));
      continue;
    }
    placement file{std::string(stem)};
    if (marks[index] && (marks[index]->whole || all_ranked)) file = {without(stem, *marks[index]), marks[index]->rank};
    if (const auto mark = find_part(file.name)) file.name = std::string(mark->whole);
    if (paths[index].ends_with(".index.json")) file.name = std::string(without_extension(file.name));
    extensions[{file.rank, file.name}].insert(std::string_view(paths[index]).substr(stem.size()));
    placed.emplace_back(std::move(file));
  }
  for (std::size_t index = 0; index < paths.size(); ++index) {
    placement& file = *placed[index];
    if (extensions[{file.rank, file.name}].size() > 1)
      file.name += paths[index].substr(without_extension(paths[index]).size());
  }
  return placed;
}

}  // namespace kernelscope::io
