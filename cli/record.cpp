#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <set>

#include "child_process.hpp"
#include "command.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "io/dumps/trace_folder.hpp"
#include "record_environment.hpp"
#include "record_reason.hpp"
#include "report/progress.hpp"
#include "report/units.hpp"
#include "run_python.hpp"
#include "trace/record/rank_claim.hpp"

namespace kernelscope::cli {
namespace {

namespace fs = std::filesystem;

/// Progress is whole lines, ever further apart: the command shares the terminal, and a bar would erase its text.
constexpr std::chrono::seconds first_progress(2), longest_silence(60);

struct record_arguments {
  record_choices chosen;
  std::vector<std::string> command;
};

void say(const std::string& text) {
  start_fresh_line();
  std::fprintf(stderr, "kernelscope: %s\n", printable(text).c_str());
}

/// The traces that further processes of an earlier command left inside the folder. Throws for one that has such a name
/// by chance, which --overwrite may not delete.
std::vector<fs::path> groups_in(const fs::path& folder) {
  std::vector<fs::path> groups;
  for (int group = io::second_group;; ++group) {
    fs::path inner = folder / io::group_folder_name(group);
    if (!io::is_trace_folder(inner)) return groups;
    if (!io::is_trace_folder(folder) || fs::is_symlink(inner)) {
      fail("record", "{} is another trace, and would pass for a part of this one. Name another folder", inner.string());
    }
    groups.push_back(std::move(inner));
  }
}

/// Before the command starts, so that a mistake does not cost a whole run.
void prepare_folder(const recording::settings& chosen) {
  std::error_code problem;
  fs::create_directories(chosen.folder, problem);
  if (problem) fail("record", "cannot create {}: {}", chosen.folder, problem.message());
  if (access(chosen.folder.c_str(), W_OK) != 0) {
    fail("record", "cannot write in {}: {}", chosen.folder, std::strerror(errno));
  }
  const std::vector<fs::path> groups = groups_in(chosen.folder);
  const std::vector<fs::path> entries(fs::directory_iterator(chosen.folder), {});
  for (const fs::path& entry : entries) {
    const std::optional<int> rank = io::rank_of_folder(entry.filename().string());
    // Under a launcher, the other ranks have a `record` of their own.
    const bool is_peer = rank && *rank != chosen.place.rank && *rank < chosen.place.world_size.value_or(0);
    if (!rank || is_peer) continue;
    if (!chosen.overwrite) {
      fail("record", "{} holds an earlier trace. Name another folder, or add --overwrite", chosen.folder);
    }
    recording::remove_earlier_trace({.folder = chosen.folder, .place = {*rank, chosen.place.world_size}});
  }
  for (const fs::path& inner : groups) {
    prepare_folder({.folder = inner, .overwrite = chosen.overwrite});
    fs::remove(inner, problem);
  }
}

/// Files come and go meanwhile.
std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t total = 0;
  std::error_code problem;
  for (fs::recursive_directory_iterator entry(folder, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    if (!io::number_of_trace_file(entry->path().filename().string())) continue;
    std::error_code gone;
    const std::uintmax_t size = entry->file_size(gone);
    if (!gone) total += size;
  }
  return total;
}

process_ending run_with_progress(const record_arguments& given) {
  child_process child(given.command);
  std::uintmax_t shown = 0;
  for (auto pause = first_progress;;) {
    if (const std::optional<process_ending> ending = child.wait(pause)) return *ending;
    if (!has_terminal()) continue;
    const std::uintmax_t bytes = bytes_in(given.chosen.folder);
    if (bytes == shown) continue;
    say(formatted("{} recorded so far", report::size_text(bytes)));
    shown = bytes;
    pause = std::min(2 * pause, longest_silence);
  }
}

std::string summary_of(const tensor_set& trace) {
  std::set<std::string> steps;
  std::set<std::optional<int>> ranks;
  for (const stored_tensor& tensor : trace.tensors) {
    const auto step = tensor.attributes.find(io::trace_key::step);
    if (step != tensor.attributes.end()) steps.insert(step->second);
    ranks.insert(tensor.rank);
  }
  std::string text = "recorded " + counted(std::ssize(trace.tensors), "tensor");
  if (!steps.empty()) text += " in " + counted(std::ssize(steps), "step");
  if (ranks.size() > 1) text += " of " + counted(std::ssize(ranks), "rank");
  return formatted("{} ({}) in {}", text, report::size_text(bytes_in(trace.path)), trace.path);
}

std::string reason_for_nothing(const fs::path& file, const recording::settings& chosen, const process_ending& ending) {
  const std::string program = file.filename();
  if (ending.signal != 0) return formatted("{} was ended by a signal ({})", program, strsignal(ending.signal));
  if (ending.status != 0) return formatted("{} failed with status {}", program, ending.status);
  if (!chosen.records_this_rank()) return "KERNELSCOPE_LEVEL or KERNELSCOPE_RANKS turns tracing off";
  const bool has_chosen =
      chosen.stated.contains(io::trace_metadata::names) || chosen.stated.contains(io::trace_metadata::steps);
  if (has_chosen && io::is_trace_folder(chosen.folder)) return "no tensor has the chosen names and steps";
  if (io::is_trace_folder(chosen.folder)) return "the trace was begun, but no tensor reached it";
  return why_nothing_was_recorded(file);
}

process_ending record(const record_arguments& given) {
  if (given.command.empty()) fail("record", "no command. Write it after --, as in: record run -- python model.py");
  if (given.chosen.folder.empty()) fail("record", "the folder's name is empty");
  if (given.chosen.steps) static_cast<void>(number_set(*given.chosen.steps, "--steps"));
  const fs::path program = find_program(given.command.front());
  const bool overwrite = recording::settings::from_environment("", {.overwrite = given.chosen.overwrite}).overwrite;
  const notes_folder notes;
  set_record_environment(given.chosen, notes);
  const auto chosen = recording::settings::from_environment(given.chosen.folder, {.overwrite = overwrite});
  prepare_folder(chosen);

  const process_ending ending = run_with_progress(given);
  const std::vector<std::string> lines = notes.lines();
  for (const std::string& line : lines) say(line);
  const tensor_set trace = io::is_trace_folder(chosen.folder) ? io::load_trace_folder(chosen.folder) : tensor_set{};
  // A model's inputs are there whatever the names.
  const auto is_chosen = [&](const stored_tensor& tensor) {
    return chosen.chosen.names.contains(io::traced_name(tensor.name));
  };
  if (std::ranges::none_of(trace.tensors, is_chosen)) {
    const bool is_explained = !lines.empty() && ending.status == 0 && ending.signal == 0 && trace.path.empty();
    say("nothing was recorded: " + (is_explained ? "see above" : reason_for_nothing(program, chosen, ending)));
    return ending.signal != 0 ? ending : process_ending{.status = trouble};
  }
  for (const std::string& warning : trace.warnings) say(warning);
  say(summary_of(trace));
  return ending;
}

bool is_onnx_flag(const std::string& word) { return word == "--onnx" || word.starts_with("--onnx="); }

command make_record_command() {
  const auto given = std::make_shared<record_arguments>();
  const auto take_command = [given](std::vector<std::string>& words) {
    const auto dashes = std::ranges::find(words, "--");
    if (std::any_of(words.begin(), dashes, is_onnx_flag)) run_python("kernelscope._record_onnx", words);
    if (dashes == words.end()) return;
    given->command.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  };
  record_choices& chosen = given->chosen;
  return {"record",
          "Trace a ggml or PyTorch program, or an ONNX model, with no change to its code",
          {{"FOLDER", &chosen.folder, "Where the trace goes"},
           {"--names", &chosen.names, "Only tensors with these names, such as 'l_out-*,result_output'", "GLOBS"},
           {"--steps", &chosen.steps, "Only these steps, counted from 0, such as 0,4-7", "RANGE"},
           {"--ops", &chosen.ops, "In PyTorch, also record the operations between modules"},
           {"--overwrite", &chosen.overwrite, "Replace a trace that the folder holds"}},
          [given]() -> exit_status { end_as(record(*given)); },
          take_command,
          "  kernelscope record FOLDER [OPTIONS] -- COMMAND...\n"
          "  kernelscope record FOLDER --onnx MODEL --input NAME=FILE...  (see record --onnx MODEL --help)\n\n"
          "Exit status: the command's, or 2 if nothing was recorded."};
}

const registration record_command{make_record_command};

}  // namespace
}  // namespace kernelscope::cli
