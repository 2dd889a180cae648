#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kernelscope::cli {

/// One of the two is 0.
struct process_ending {
  int status = 0;
  int signal = 0;
};

/// The file that a command's first word names. Throws if there is none that can be run.
std::filesystem::path find_program(const std::string& program);

/// A command that runs with this process's environment, files and terminal. From its start on, this process keeps the
/// signals that would end it blocked, and passes them on while it waits. Start no thread before it.
class child_process {
 public:
  /// Throws if the command cannot be started.
  explicit child_process(const std::vector<std::string>& command);

  /// Unset if it is still running after so long.
  std::optional<process_ending> wait(std::chrono::seconds limit);

 private:
  pid_t process_ = 0;
  sigset_t awaited_{};
};

/// Ends this process in the same way, so that a shell sees what it would have seen of the command.
[[noreturn]] void end_as(const process_ending& ending);

/// An `argv` that points into the words.
std::vector<char*> argument_pointers(const std::vector<std::string>& words);

}  // namespace kernelscope::cli
