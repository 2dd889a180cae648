#include "check/crash_note.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace kernelscope::checking {
namespace {

struct held_signal {
  int number;
  struct sigaction previous;
};

held_signal held_signals[] = {{SIGABRT, {}}, {SIGSEGV, {}}, {SIGBUS, {}}, {SIGFPE, {}}, {SIGILL, {}}};
std::atomic<bool> is_held = false;
/// The heap may be what the kernel has damaged.
char note[512];
std::size_t note_length = 0;

void on_fatal_signal(int number, siginfo_t* details, void* /*context*/) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, note, note_length);
  for (const held_signal& each : held_signals) {
    if (each.number == number) sigaction(number, &each.previous, nullptr);
  }
  // A fault comes again by itself, with its details. A signal that was sent does not.
  if (details->si_code <= 0) static_cast<void>(raise(number));
}

}  // namespace

crash_note::crash_note(const std::string& case_name) : is_holder_(!is_held.exchange(true)) {
  if (!is_holder_) return;
  note_length = ("\nkernelscope: check_kernel crashed in the case \"" + case_name + "\"\n").copy(note, sizeof note);
  struct sigaction action{};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_ONSTACK | SA_SIGINFO;
  for (held_signal& each : held_signals) sigaction(each.number, &action, &each.previous);
}

crash_note::~crash_note() {
  if (!is_holder_) return;
  for (const held_signal& each : held_signals) {
    // A library that the kernel has loaded may have put its own handler there since.
    struct sigaction current{};
    sigaction(each.number, nullptr, &current);
    if (current.sa_sigaction == on_fatal_signal) sigaction(each.number, &each.previous, nullptr);
  }
  note_length = 0;
  is_held = false;
}

}  // namespace kernelscope::checking
