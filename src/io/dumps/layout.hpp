#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// A layout says what the files of a dump are, from their paths alone. It is one file with one function, and one row in
// layout.cpp.

namespace kernelscope::io {

/// What one file's path says of its tensors.
struct placement {
  /// A lone tensor's name, or what comes before the names that the file gives.
  std::string name;
  std::optional<int> rank;
  /// Compared element by element, this is the order of execution within a rank.
  std::vector<std::int64_t> order;
  /// The folder that one run or process wrote. Two for one rank are two runs, which must not be mixed.
  std::string origin;
  /// If set, only what the file holds under this key counts, where it has the key.
  std::string_view key;
  std::map<std::string, std::string> attributes;
};

/// One for each path, in the same order. Empty for a path that is not of the layout.
using placements = std::vector<std::optional<placement>>;

/// Paths are relative to the folder.
placements place_sglang_dumper(const std::vector<std::string>& paths);
placements place_sglang_hooks(const std::vector<std::string>& paths);
placements place_tensorrt_llm(const std::vector<std::string>& paths);
placements place_flashinfer(const std::vector<std::string>& paths);
/// Any files: each is named after its path, less the extension and a rank.
placements place_plain(const std::vector<std::string>& paths);

/// "model-00002-of-00003" is one part of a set whose tensors already have their whole names.
struct part_mark {
  std::string_view whole;
  int part, parts;
};

std::optional<part_mark> find_part(std::string_view stem);

struct folder_plan {
  std::string format;
  bool ordered = false;
  /// Each file's position in the paths, and its placement, in the order of the set.
  std::vector<std::pair<std::size_t, placement>> files;
};

/// Takes the layout that fits most of the paths. The other paths are named plainly and put last.
folder_plan plan_folder(const std::vector<std::string>& paths);

}  // namespace kernelscope::io
