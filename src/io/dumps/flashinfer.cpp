#include <limits>
#include <set>

#include "core/format.hpp"
#include "io/dumps/flashinfer_log.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/not_compared.hpp"
#include "io/dumps/scanner.hpp"

// "20260101_120000_123_pid77_rmsnorm_call0001/inputs.pt". A call that was captured in a graph has each replay in
// "graph_flushes/flush_0001/" below that, and beside it a copy of the latest.

namespace kernelscope::io {
namespace {

/// Calls outside graphs come before all replays, and the copy of the latest replay after them.
constexpr std::int64_t before_replays = -1, after_replays = std::numeric_limits<std::int64_t>::max();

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
  if (end == std::string_view::npos) return {};
  const std::optional<int> call = name_scanner(name.rest().substr(end)).number_after("_call");
  if (!call) return {};
  return dumped_file{folder, name.rest().substr(0, end), *date, *time, *milliseconds, pid,
                     *call,  side == "outputs",          replay};
}

std::string tensor_prefix(const dumped_file& file) {
  const std::string replay = file.replay ? formatted(".flush_{:04}", *file.replay) : "";
  return formatted("{}_call{:04}{}.{}", file.function, file.call, replay, file.is_output ? "outputs" : "inputs");
}

/// The session's log has the exact order. Folders' names have only the millisecond at which a call began, which does
/// not order quick calls, nor the results of calls inside calls.
class call_order {
 public:
  call_order(const std::vector<std::optional<dumped_file>>& files, const dump_folder& folder) {
    std::set<std::string_view> sessions;
    for (const std::optional<dumped_file>& file : files) {
      if (!file) continue;
      if (sessions.insert(folder_of(file->call_folder)).second) read_log(folder, folder_of(file->call_folder));
      all_are_logged_ &= logged_.contains(file_name(file->call_folder));
      listed_.emplace(file->call_folder, listed_.size());
      if (file->replay) replayed_.insert(file->call_folder);
    }
  }

  std::vector<std::int64_t> of(const dumped_file& file) const {
    const bool is_replayed = replayed_.contains(file.call_folder);
    std::int64_t replay = is_replayed ? after_replays : before_replays;
    if (file.replay) replay = *file.replay;
    // A graph's arguments are saved once all of it has run, and later calls may have changed them in place.
    const bool is_saved_last = is_replayed && !file.is_output;
    if (all_are_logged_) {
      const log_lines& lines = logged_.find(file_name(file.call_folder))->second;
      return {replay, is_saved_last, file.is_output ? lines.after : lines.before, file.is_output};
    }
    const std::int64_t listed = listed_.at(file.call_folder);
    return {replay, is_saved_last, file.date, file.time, file.milliseconds, file.call, listed, file.is_output};
  }

 private:
  struct log_lines {
    std::int64_t before, after;
  };

  void read_log(const dump_folder& folder, std::string_view session) {
    const std::optional<held_bytes> log = folder.read(formatted("{}session.jsonl", session));
    if (!log) return;
    std::int64_t line = 0;
    for (const flashinfer_record& record : parse_flashinfer_log(log->bytes)) {
      log_lines& lines = logged_.try_emplace(record.call, log_lines{line, line}).first->second;
      if (lines.after == lines.before) lines.after = line;
      ++line;
    }
  }

  std::map<std::string, log_lines, std::less<>> logged_;
  bool all_are_logged_ = true;
  std::map<std::string_view, std::int64_t> listed_;
  std::set<std::string_view> replayed_;
};

/// The dump records no ranks. Launchers start their workers in order of rank, so the process ids rise with it.
std::map<int, int> ranks_by_pid(const std::vector<std::optional<dumped_file>>& files) {
  std::map<int, int> ranks;
  for (const std::optional<dumped_file>& file : files) {
    if (file) ranks[file->pid];
  }
  int next_rank = 0;
  for (auto& [pid, rank] : ranks) rank = next_rank++;
  return ranks;
}

std::vector<std::string> parameters_of_call(std::string_view call_folder) {
  const std::optional<held_bytes> log = read_if_present(formatted("{}metadata.jsonl", call_folder));
  if (!log) return {};
  const std::vector<flashinfer_record> records = parse_flashinfer_log(log->bytes);
  if (records.empty()) return {};
  return positional_parameters(records.front().signature);
}

/// Of "kwarg_out" or "arg_3"; empty if it is not known.
std::string_view parameter_of(std::string_view tensor, const std::vector<std::string>& positional) {
  name_scanner name(tensor);
  if (name.accept("kwarg_")) return name.rest();
  const std::optional<int> position = name.number_after("arg_");
  if (!position || *position >= std::ssize(positional)) return {};
  return positional[*position];
}

}  // namespace

placements place_flashinfer(dump_folder& folder) {
  std::vector<std::optional<dumped_file>> files;
  files.reserve(folder.paths.size());
  for (const std::string& path : folder.paths) files.push_back(split(path));
  const call_order order(files, folder);
  const std::map<int, int> ranks = ranks_by_pid(files);
  if (ranks.size() > 1) {
    folder.warnings.push_back(
        formatted("FlashInfer records no ranks; its {} processes are numbered by their ids", ranks.size()));
  }

  placements placed(files.size());
  for (std::size_t index = 0; index < files.size(); ++index) {
    if (!files[index]) continue;
    const dumped_file& parts = *files[index];
    placement& file = placed[index].emplace(placement{.name = tensor_prefix(parts), .order = order.of(parts)});
    file.origin = parent_of(parts.call_folder);
    if (ranks.size() > 1) file.rank = ranks.at(parts.pid);
    if (parts.pid != 0) file.attributes["pid"] = std::to_string(parts.pid);
  }
  return placed;
}

void revise_flashinfer_inputs(tensor_set& file) {
  if (without_extension(file_name(file.path)) != "inputs") return;
  const std::vector<std::string> positional = parameters_of_call(folder_of(file.path));
  for (stored_tensor& tensor : file.tensors) {
    const std::string_view parameter = parameter_of(tensor.name, positional);
    if (names_an_output(parameter) || names_a_workspace(parameter))
      tensor.attributes[not_compared_key] = holds_leftovers;
  }
}

}  // namespace kernelscope::io
