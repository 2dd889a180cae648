#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.hpp"
#include "kernelscope/load.hpp"

// A layout says what the files of a dump are, from their paths and from the tool's log. It is one file with one
// function, and one row in layout.cpp.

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

/// Unset if there is no such file.
std::optional<held_bytes> read_if_present(const std::string& path);

struct dump_folder {
  /// With its last slash. Empty if there are only the paths.
  std::string root;
  /// Of the files that have tensors, relative to the root.
  const std::vector<std::string>& paths;
  /// They count only if the layout is taken.
  std::vector<std::string> warnings;

  std::optional<held_bytes> read(const std::string& path) const {
    return root.empty() ? std::nullopt : read_if_present(root + path);
  }
};

placements place_sglang_dumper(dump_folder& folder);
placements place_sglang_hooks(dump_folder& folder);
placements place_tensorrt_llm(dump_folder& folder);
placements place_flashinfer(dump_folder& folder);
placements place_transformers(dump_folder& folder);
placements place_polygraphy(dump_folder& folder);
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
  std::vector<std::string> warnings;
};

/// Takes the layout that fits most of the paths. The other paths are named plainly and put last.
folder_plan plan_folder(const std::vector<std::string>& paths, const std::string& root = "");

/// Puts right what a tool is known to get wrong inside one file, whether that is read alone or in its folder. Each
/// passes over the files of other tools.
void revise_sglang_pass(tensor_set& file);
void revise_flashinfer_inputs(tensor_set& file);
void revise_dumped_file(tensor_set& file);

/// Says what to do if the path is that of the tree of transformers' debugger.
void refuse_debugger_tree(std::string_view path);

}  // namespace kernelscope::io
