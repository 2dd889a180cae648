#include "io/dumps/layout.hpp"
#include "io/dumps/scanner.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::io {

/// Given a folder, `polygraphy run` saves each iteration in a file of its own: 0000000000.json and so on.
placements place_polygraphy(dump_folder& folder) {
  const std::vector<std::string>& paths = folder.paths;
  constexpr std::string_view example = "0000000000.json";
  placements placed(paths.size());
  for (std::size_t index = 0; index < paths.size(); ++index) {
    name_scanner name(file_name(paths[index]));
    if (name.rest().size() != example.size()) continue;
    const std::optional<int> step = name.number_after("");
    if (!step || name.rest() != ".json") continue;
    placed[index] = {.name = std::string(parent_of(paths[index])),
                     .order = {*step},
                     .attributes = {{trace_key::step, std::to_string(*step)}}};
  }
  return placed;
}

}  // namespace kernelscope::io
