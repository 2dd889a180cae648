#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "kernelscope/trace.hpp"
#include "print/switches.hpp"

namespace kernelscope::recording {

/// Small tensors share files of about this size.
inline constexpr std::uint64_t batch_bytes = 8 << 20;
/// Past this, host trace points wait for the disk.
inline constexpr std::uint64_t backlog_bytes = 2 * batch_bytes;

/// What to record and where. Most of it comes from the environment.
struct settings {
  std::string folder;
  bool overwrite = false;
  /// Whether `kernelscope record` has given this folder to all the processes of a command.
  bool is_shared = false;
  launcher_rank place;

  switches chosen;
  number_set steps;
  /// Metadata for every file, such as the choices as the user wrote them.
  std::map<std::string, std::string> stated;
  /// Of this rank's files together.
  std::uint64_t budget = std::numeric_limits<std::uint64_t>::max();
  /// For each GPU. A power of two.
  std::uint64_t ring_bytes = 128 << 20;
  /// How many may write at once.
  int threads = 1;

  bool watch = false;
  double limit = std::numeric_limits<double>::infinity();
  std::int64_t history = 4096;

  bool records_this_rank() const { return chosen.level >= 1 && chosen.ranks.contains(place.rank); }
  /// `record` keeps a model's inputs whatever the names, since the other tensors cannot be lined up without them.
  bool records(std::string_view name, std::string_view op) const;

  /// Throws for a malformed value, naming the variable.
  static settings from_environment(const std::string& folder, const trace_options& options);
};

}  // namespace kernelscope::recording
