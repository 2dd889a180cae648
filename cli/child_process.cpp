#include "child_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <sstream>

#include "core/environment.hpp"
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

[[noreturn]] void cannot_run(const std::string& program, int problem) {
  fail("record", "cannot run {}: {}", program, std::strerror(problem));
}

[[noreturn]] void become(const std::vector<std::string>& command, const sigset_t& mask, int failure_pipe) {
  // SIGKILL cannot be caught and passed on.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  execvp(command.front().c_str(), argument_pointers(command).data());
  const int problem = errno;
  [[maybe_unused]] const ssize_t written = write(failure_pipe, &problem, sizeof problem);
  _exit(EXIT_FAILURE);
}

}  // namespace

std::filesystem::path find_program(const std::string& program) {
  if (program.find('/') != std::string::npos) {
    if (access(program.c_str(), X_OK) != 0) cannot_run(program, errno);
    return program;
  }
  const std::string_view path = environment_value("PATH");
  std::istringstream folders{std::string(path.empty() ? "/bin:/usr/bin" : path) + ':'};
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path file = std::filesystem::path(folder) / program;
    if (access(file.c_str(), X_OK) == 0 && !is_directory(file)) return file;
  }
  fail("record", "cannot run {}: no such program on the PATH", program);
}

child_process::child_process(const std::vector<std::string>& command) {
  // If the caller ignored this signal, the command's status would be thrown away.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  sigemptyset(&awaited_);
  sigaddset(&awaited_, SIGCHLD);
  for (const int number : passed_on) sigaddset(&awaited_, number);
  sigset_t before;
  sigprocmask(SIG_BLOCK, &awaited_, &before);

  // The child writes here why it could not become the command.
  int failure[2];
  if (pipe2(failure, O_CLOEXEC) != 0) cannot_run(command.front(), errno);
  process_ = fork();
  if (process_ == 0) become(command, before, failure[1]);
  int problem = process_ < 0 ? errno : 0;
  close(failure[1]);
  [[maybe_unused]] const ssize_t received = read(failure[0], &problem, sizeof problem);
  close(failure[0]);
  if (problem != 0) cannot_run(command.front(), problem);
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
