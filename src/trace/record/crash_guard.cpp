#include "trace/record/crash_guard.hpp"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>

namespace kernelscope::recording::crash_guard {
namespace {

/// The dying thread may hold a lock that the writer needs, so the wait has an end: 5 s.
constexpr int most_naps = 1000;
constexpr timespec nap{0, 5'000'000};

struct guarded_signal {
  int number;
  const char* name;
  struct sigaction previous;
};

guarded_signal signals[] = {{SIGABRT, "SIGABRT", {}},
                            {SIGSEGV, "SIGSEGV", {}},
                            {SIGBUS, "SIGBUS", {}},
                            {SIGFPE, "SIGFPE", {}},
                            {SIGILL, "SIGILL", {}}};
std::atomic<bool> armed = false;
std::atomic<const char*> pending = nullptr;

void on_signal(int number);

void give_back(const guarded_signal& signal) {
  struct sigaction current{};
  sigaction(signal.number, nullptr, &current);
  if (current.sa_handler == on_signal) sigaction(signal.number, &signal.previous, nullptr);
}

void on_signal(int number) {
  const int saved_errno = errno;
  for (const guarded_signal& signal : signals) {
    if (signal.number != number) continue;
    pending = signal.name;
    for (int naps = 0; armed && naps < most_naps; ++naps) nanosleep(&nap, nullptr);
    // Also over a later handler that called this one, or the signal would come back here for ever.
    sigaction(number, &signal.previous, nullptr);
  }
  static_cast<void>(raise(number));
  errno = saved_errno;
}

}  // namespace

void arm() {
  pending = nullptr;
  armed = true;
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK;
  for (guarded_signal& signal : signals) {
    struct sigaction current{};
    sigaction(signal.number, nullptr, &current);
    if (current.sa_handler == on_signal || (current.sa_handler != SIG_DFL && signal.number != SIGABRT)) continue;
    signal.previous = current;
    sigaction(signal.number, &action, nullptr);
  }
}

const char* pending_signal() { return pending; }

void disarm() {
  for (const guarded_signal& signal : signals) give_back(signal);
  armed = false;
}

}  // namespace kernelscope::recording::crash_guard
