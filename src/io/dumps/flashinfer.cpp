#include <limits>
#include <set>

#include "core/format.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/scanner.hpp"

// "20260101_120000_123_pid77_rmsnorm_call0001/inputs.pt". A call that was captured in a graph has each replay in
// "graph_flushes/flush_0001/" below that, and beside it a copy of the latest.

namespace kernelscope::io {
namespace {

struct dumped_file {
  std::string_view call_folder, function;
  int date, time, milliseconds, pid, call;
  bool is_output;
  std::optional<int> replay;
};

std::optional<dumped_file> split(std::string_view path) {
  const std::string_view side = without_extension(file_name(path));
  if (side != "inputs" && side != "outputs") return {};
  std::string_view folder = parent_of(path);
  const std::optional<int> replay = name_scanner(file_name(folder)).number_after("flush_");
  if (replay) folder = parent_of(parent_of(folder));

  name_scanner name(file_name(folder));
  const auto date = name.number_after(""), time = name.number_after("_"), milliseconds = name.number_after("_");
  const int pid = name.number_after("_pid").value_or(0);  // Some versions leave it out.
  if (!date || !time || !milliseconds || !name.accept("_")) return {};
  const std::size_t end = name.rest().rfind("_call");
  const auto call =
      end == std::string_view::npos ? std::nullopt : name_scanner(name.rest().substr(end)).number_after("_call");
  if (!call) return {};
  return dumped_file{folder, name.rest().substr(0, end), *date, *time, *milliseconds, pid,
                     *call,  side == "outputs",          replay};
}

}  // namespace

placements place_flashinfer(const std::vector<std::string>& paths) {
  std::vector<std::optional<dumped_file>> files;
  std::map<int, int> rank_of_pid;
  std::set<std::string_view> replayed;
  std::map<std::string_view, std::int64_t> place_of_call;
  for (const std::string& path : paths) {
    const std::optional<dumped_file>& file = files.emplace_back(split(path));
    if (!file) continue;
    rank_of_pid[file->pid];
    place_of_call.emplace(file->call_folder, place_of_call.size());
    if (file->replay) replayed.insert(file->call_folder);
  }
  // The dump records no ranks. Launchers start their workers in order of rank, so the process ids rise with it.
  int next_rank = 0;
  for (auto& [pid, rank] : rank_of_pid) rank = next_rank++;

  placements placed(paths.size());
  for (std::size_t index = 0; index < paths.size(); ++index) {
    if (!files[index]) continue;
    const dumped_file& parts = *files[index];
    const std::int64_t replay = parts.replay                           ? *parts.replay
                                : replayed.contains(parts.call_folder) ? std::numeric_limits<std::int64_t>::max()
                                                                       : -1;
    placement& file = placed[index].emplace();
    file.name =
        formatted("{}_call{:04}{}.{}", parts.function, parts.call,
                  parts.replay ? formatted(".flush_{:04}", *parts.replay) : "", parts.is_output ? "outputs" : "inputs");
    file.order = {replay,
                  parts.date,
                  parts.time,
                  parts.milliseconds,
                  parts.call,
                  place_of_call[parts.call_folder],
                  parts.is_output ? 1 : 0};
    file.origin = parent_of(parts.call_folder);
    if (rank_of_pid.size() > 1) file.rank = rank_of_pid[parts.pid];
    if (parts.pid != 0) file.attributes["pid"] = std::to_string(parts.pid);
  }
  return placed;
}

}  // namespace kernelscope::io
