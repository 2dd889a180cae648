#include "io/dumps/trace_folder.hpp"

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "backend/cpu/parallel.hpp"
#include "core/text.hpp"
#include "io/dumps/trace_file.hpp"
#include "io/formats/safetensors.hpp"
#include "io/json.hpp"
#include "io/order.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

namespace fs = std::filesystem;
using metadata = std::map<std::string, std::string>;

std::string value_of(const metadata& values, const char* key) {
  const auto found = values.find(key);
  return found == values.end() ? "" : found->second;
}

std::int64_t count_of(const metadata& values, const char* key) {
  const std::string text = value_of(values, key);
  const std::int64_t count = text.empty() ? 0 : parse_integer(text).value_or(-1);
  if (count < 0) refuse("{} is {}; expected a whole number", key, quoted_excerpt(text));
  return count;
}

struct listing {
  std::map<std::int64_t, fs::path> numbered;
  /// The rest, but for hidden names: a file is hidden while it is being written.
  std::vector<std::string> others;
};

template <class Parse>
listing list_folder(const fs::path& folder, Parse number_of) {
  listing result;
  std::error_code problem;
  for (fs::directory_iterator entry(folder, problem), end; !problem && entry != end; entry.increment(problem)) {
    const std::string name = entry->path().filename();
    const auto number = number_of(name);
    if (number && result.numbered.emplace(*number, entry->path()).second) continue;
    if (!name.starts_with('.')) result.others.push_back(name);
  }
  if (problem) refuse("{}: cannot list the folder: {}", printable(folder.string()), problem.message());
  return result;
}

listing list_ranks(const fs::path& path) {
  fs::path folder = fs::absolute(path).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  listing ranks = list_folder(path, rank_of_folder);
  std::erase_if(ranks.numbered, [](const auto& rank) {
    std::error_code ignored;
    return !fs::is_directory(rank.second, ignored);
  });
  const std::optional<int> own_rank = rank_of_folder(folder.filename().string());
  return ranks.numbered.empty() && own_rank ? listing{{{*own_rank, path}}} : ranks;
}

void warn_incomplete(tensor_set& set, const std::string& place, const std::string& text) {
  set.warnings.push_back(formatted("{}: {}", printable(place), text));
  set.attributes[trace_key::incomplete] = "true";
}

/// What the last file of a rank says of the recording as a whole.
void report_ending(tensor_set& set, const std::string& place, const metadata& last) {
  const std::string status = value_of(last, trace_metadata::status);
  const std::string reason = printable(value_of(last, trace_metadata::reason));
  if (status == trace_status::open && reason.empty()) {
    warn_incomplete(set, place, "the trace was cut short, or is still being recorded; its last second may be missing");
  } else if (status == trace_status::stopped) {
    warn_incomplete(set, place, "recording stopped early: " + reason);
  } else if (!status.empty() && status != trace_status::complete) {
    warn_incomplete(set, place, "the trace was cut short: " + reason);
  }
  if (const std::int64_t lost = count_of(last, trace_metadata::lost); lost > 0) {
    warn_incomplete(set, place, counted(lost, "tensor") + " lost");
  }
  if (const std::string notes = value_of(last, trace_metadata::notes); !notes.empty()) {
    for (const std::string& note : parse_json_strings(notes)) {
      set.warnings.push_back(formatted("{}: {}", printable(place), printable(note)));
    }
  }
}

void adopt_settings(tensor_set& set, const metadata& file) {
  for (const char* key : {trace_metadata::world_size, trace_metadata::mode, trace_metadata::names,
                          trace_metadata::steps, trace_metadata::ranks}) {
    if (file.contains(key)) set.attributes[key + trace_metadata::prefix.size()] = file.at(key);
  }
}

void report_summaries(tensor_set& set) {
  const auto is_summary = [](const stored_tensor& tensor) { return tensor.attributes.contains(trace_key::holds); };
  if (const std::int64_t count = std::ranges::count_if(set.tensors, is_summary); count > 0) {
    set.warnings.push_back(formatted(
        "{}: watch mode kept only a summary of {}. A summary cannot reveal values that are moved, transposed or "
        "permuted, nor errors that leave the range and the sums much as they were",
        printable(set.path), counted(count, "tensor")));
  }
}

/// A shard or a partial sum must not pass for the whole.
void report_missing_parts(tensor_set& set) {
  std::map<std::string_view, std::int64_t> present;
  for (const stored_tensor& tensor : set.tensors) {
    if (tensor.attributes.contains(trace_key::parts)) ++present[tensor.name];
  }
  const auto lacks_parts = [&](const stored_tensor& tensor) {
    const std::int64_t parts = count_of(tensor.attributes, trace_key::parts);
    return parts > 0 && present.at(tensor.name) < parts;
  };
  if (present.empty()) return;
  const auto first = std::ranges::find_if(set.tensors, lacks_parts);
  if (first == set.tensors.end()) return;
  warn_incomplete(
      set, set.path,
      formatted("it holds only part of {}, such as {}: {} of its {} shards or partial sums",
                counted(std::ranges::count_if(set.tensors, lacks_parts), "tensor"), quoted_excerpt(first->name),
                present.at(first->name), first->attributes.at(trace_key::parts)));
}

/// In milliseconds; 0 where the files do not say.
struct rank_times {
  std::int64_t started = 0, ended = 0;
  /// When the trace that it overwrote had ended.
  std::int64_t replaced = 0;
};

/// Each rank overwrites its own folder, so one that died early leaves that of the run before.
void report_stale_ranks(tensor_set& set, const std::map<std::string, rank_times>& ranks) {
  rank_times newest;
  for (const auto& [folder, times] : ranks) newest = times.replaced > newest.replaced ? times : newest;
  for (const auto& [folder, times] : ranks) {
    if (times.started == 0 || times.started >= newest.replaced || times.ended >= newest.started) continue;
    set.warnings.push_back(printable(folder) + ": it seems left over from the run that another rank overwrote");
  }
}

/// In the order of their numbers.
std::vector<tensor_set> load_trace_files(const listing& files) {
  std::vector<tensor_set> loaded;
  loaded.reserve(files.numbered.size());
  for (const auto& [number, path] : files.numbered) loaded.push_back({.path = path});
  cpu::parallel_for(std::ssize(loaded), [&](std::int64_t index) {
    tensor_set& file = loaded[index];
    file = load_safetensors(file.path);
    within(file.path, [&] { describe_traced_tensors(file); });
  });
  return loaded;
}

/// Appends one rank's tensors, and returns the metadata of its last file.
metadata read_rank(tensor_set& set, int rank, const fs::path& folder, rank_times& times) {
  listing files = list_folder(folder, number_of_trace_file);
  if (std::erase(files.others, unrecorded_process_file) > 0) {
    warn_incomplete(set, folder, "another process had this rank too, or was forked from it, and is not recorded");
  }
  if (!files.others.empty()) {
    set.warnings.push_back(formatted("{}: skipped {} that no trace has, such as {}", printable(folder.string()),
                                     counted(std::ssize(files.others), "file"), quoted_excerpt(files.others.front())));
  }
  if (files.numbered.empty()) warn_incomplete(set, folder, "the folder has no trace files");

  metadata last;
  std::int64_t previous = -1, tensors = 0;
  std::vector<tensor_set> loaded = load_trace_files(files);
  auto next = loaded.begin();
  for (const auto& [number, path] : files.numbered) {
    tensor_set file = std::move(*next++);
    within(path.string(), [&] {
      times.ended = count_of(file.attributes, trace_metadata::time);
      times.replaced = count_of(file.attributes, trace_metadata::replaces);
    });
    if (previous < 0) times.started = times.ended;
    const std::string recording = value_of(file.attributes, trace_metadata::recording);
    if (previous >= 0 && recording != value_of(last, trace_metadata::recording)) {
      refuse("{}: it belongs to another run than the files before it", printable(path.string()));
    }
    // Watch mode deletes the oldest files after the first. Other writers may start at any number.
    const bool may_skip =
        previous == 0 ? value_of(last, trace_metadata::mode) == watch_mode : previous < 0 && recording.empty();
    if (number - 1 != previous && !may_skip) {
      warn_incomplete(
          set, folder,
          formatted("{} missing before {}", counted(number - 1 - previous, "file"), path.filename().string()));
    }
    set.ordered = set.ordered && (file.ordered || file.tensors.size() < 2);
    tensors += std::ssize(file.tensors);
    for (stored_tensor& tensor : file.tensors) tensor.rank = rank;
    if (set.tensors.empty()) set.tensors.swap(file.tensors);
    std::ranges::move(file.tensors, std::back_inserter(set.tensors));
    std::ranges::move(file.warnings, std::back_inserter(set.warnings));
    last = std::move(file.attributes);
    previous = number;
  }

  within(folder.string(), [&] {
    report_ending(set, folder, last);
    const std::int64_t recorded = count_of(last, trace_metadata::recorded);
    if (recorded > tensors && value_of(last, trace_metadata::mode) == watch_mode) {
      warn_incomplete(set, folder, formatted("the history holds the last {} of {} trace points", tensors, recorded));
    }
  });
  if (tensors == 0) set.warnings.push_back(printable(folder.string()) + ": nothing was recorded");
  return last;
}

void report_missing_ranks(tensor_set& set, const listing& ranks, std::int64_t world_size) {
  std::int64_t first_missing = 0, present = 0;
  while (ranks.numbered.contains(first_missing)) ++first_missing;
  for (const auto& rank : ranks.numbered) present += rank.first < world_size ? 1 : 0;
  if (present == world_size) return;
  const std::string choice = value_of(set.attributes, trace_metadata::ranks + trace_metadata::prefix.size());
  warn_incomplete(set, set.path,
                  formatted("{} of {} ranks missing, from rank {}{}", world_size - present, world_size, first_missing,
                            choice.empty() ? "" : "; the run chose ranks " + printable(choice)));
}

void report_other_groups(tensor_set& set) {
  const auto folder_of = [&](int group) { return (fs::path(set.path) / group_folder_name(group)).string(); };
  for (int group = second_group; is_trace_folder(folder_of(group)); ++group) {
    warn_incomplete(set, set.path, "other processes of the same command are in " + printable(folder_of(group)));
  }
}

}  // namespace

bool is_trace_folder(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return false;
  return std::ranges::any_of(list_ranks(path).numbered, [](const auto& rank) {
    return !list_folder(rank.second, number_of_trace_file).numbered.empty();
  });
}

tensor_set load_trace_folder(const std::string& path) {
  const listing ranks = list_ranks(path);
  if (ranks.numbered.empty()) refuse("{}: not a trace: it has no rank folders", printable(path));
  tensor_set set{.path = path, .format = "trace", .ordered = true};
  std::optional<std::int64_t> world_size;
  std::map<std::string, rank_times> times;
  for (const auto& [rank, folder] : ranks.numbered) {
    const metadata last = read_rank(set, static_cast<int>(rank), folder, times[folder]);
    if (last.empty()) continue;
    const std::int64_t stated = within(folder.string(), [&] { return count_of(last, trace_metadata::world_size); });
    if (world_size && stated != *world_size) {
      refuse("{}: its world size differs from that of the ranks before it, so it belongs to another run",
             printable(folder.string()));
    }
    world_size = stated;
    adopt_settings(set, last);
  }
  within(path, [&] { refuse_repeated_names(set); });
  const bool lone_rank_folder = ranks.numbered.begin()->second == path;
  if (!lone_rank_folder) report_missing_ranks(set, ranks, world_size.value_or(0));
  report_stale_ranks(set, times);
  report_other_groups(set);
  report_missing_parts(set);
  report_summaries(set);
  return set;
}

void apply_trace_metadata(tensor_set& file) {
  describe_traced_tensors(file);
  const metadata stated = file.attributes;
  std::erase_if(file.attributes, [](const auto& entry) { return entry.first.starts_with(trace_metadata::prefix); });
  adopt_settings(file, stated);
  if (count_of(stated, trace_metadata::recorded) > std::ssize(file.tensors) ||
      value_of(stated, trace_metadata::status) == trace_status::open) {
    warn_incomplete(file, file.path, "this is one file of a trace; name its folder to read all of it");
  } else {
    report_ending(file, file.path, stated);
  }
  report_missing_parts(file);
  report_summaries(file);
}

}  // namespace kernelscope::io
