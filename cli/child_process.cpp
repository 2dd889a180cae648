#include "child_process.hpp"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "core/format.hpp"

namespace kernelscope::cli {
namespace {

constexpr int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
/// Shells report a death by signal as this plus the signal's number.
constexpr int signal_status = 128;

/// The terminal sends Ctrl-C to the command too, and a second one makes many programs give up their clean exit.
bool is_from_keyboard(const siginfo_t& sent) {
  return sent.si_code == SI_KERNEL && (sent.si_signo == SIGINT || sent.si_signo == SIGQUIT);
}

}  // namespace

child_process::child_process(const std::vector<std::string>& command) {
  // If the caller ignored this signal, the command's status would be thrown away.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  sigemptyset(&awaited_);
  sigaddset(&awaited_, SIGCHLD);
  for (const int number : passed_on) sigaddset(&awaited_, number);
  sigset_t before;
  sigprocmask(SIG_BLOCK, &awaited_, &before);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &before);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int problem = posix_spawnp(&process_, command.front().c_str(), nullptr, &attributes,
                                   argument_pointers(command).data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (problem != 0) fail("record", "cannot run {}: {}", command.front(), std::strerror(problem));
}

std::optional<process_ending> child_process::wait(std::chrono::seconds limit) {
  const timespec timeout{limit.count(), 0};
  siginfo_t sent{};
  while (sigtimedwait(&awaited_, &sent, &timeout) > 0) {
    int status = 0;
    if (sent.si_signo != SIGCHLD) {
      if (!is_from_keyboard(sent)) kill(process_, sent.si_signo);
    } else if (waitpid(process_, &status, WNOHANG) == process_) {
      if (WIFSIGNALED(status)) return process_ending{.signal = WTERMSIG(status)};
      return process_ending{.status = WEXITSTATUS(status)};
    }
  }
  return std::nullopt;
}

void end_as(const process_ending& ending) {
  if (ending.signal == 0) std::exit(ending.status);
  // A core file of this process would overwrite the command's.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, ending.signal);
  static_cast<void>(std::signal(ending.signal, SIG_DFL));
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  static_cast<void>(std::raise(ending.signal));
  std::exit(signal_status + ending.signal);
}

std::vector<char*> argument_pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace kernelscope::cli
