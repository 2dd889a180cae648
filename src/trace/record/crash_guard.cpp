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
  std::atomic<bool> has_saved = false;
  /// Taken, and not given back: a later handler may still pass the signal here.
  std::atomic<bool> is_taken = false;
};

guarded_signal signals[] = {{SIGABRT, "SIGABRT", {}},
                            {SIGSEGV, "SIGSEGV", {}},
                            {SIGBUS, "SIGBUS", {}},
                            {SIGFPE, "SIGFPE", {}},
                            {SIGILL, "SIGILL", {}}};
std::atomic<bool> armed = false;
std::atomic<const char*> pending = nullptr, handled = nullptr;

void on_signal(int number, siginfo_t* details, void* context);

/// False if a later handler has taken it.
bool give_back(guarded_signal& signal) {
  struct sigaction current{};
  sigaction(signal.number, nullptr, &current);
  if (current.sa_sigaction != on_signal) return false;
  sigaction(signal.number, &signal.previous, nullptr);
  signal.is_taken = false;
  return true;
}

bool may_recover(const guarded_signal& signal) {
  return signal.number != SIGABRT && signal.previous.sa_handler != SIG_DFL;
}

void end_with(const guarded_signal& signal) {
  pending = signal.name;
  for (int naps = 0; armed && naps < most_naps; ++naps) nanosleep(&nap, nullptr);
  // Also over a later handler that called this one, or the signal would come back here for ever.
  sigaction(signal.number, &signal.previous, nullptr);
  static_cast<void>(raise(signal.number));
}

void save_and_pass_on(guarded_signal& signal, siginfo_t* details, void* context) {
  if (!signal.has_saved.exchange(true)) handled = signal.name;
  for (int naps = 0; armed && handled != nullptr && naps < most_naps; ++naps) nanosleep(&nap, nullptr);
  if (give_back(signal)) {
    // A fault comes again when this returns, with its address. A signal that was sent does not.
    if (details->si_code <= 0) static_cast<void>(raise(signal.number));
  } else if ((signal.previous.sa_flags & SA_SIGINFO) != 0) {
    signal.previous.sa_sigaction(signal.number, details, context);
  } else {
    signal.previous.sa_handler(signal.number);
  }
}

void on_signal(int number, siginfo_t* details, void* context) {
  const int saved_errno = errno;
  for (guarded_signal& signal : signals) {
    if (signal.number != number) continue;
    if (may_recover(signal)) {
      save_and_pass_on(signal, details, context);
    } else {
      end_with(signal);
    }
  }
  errno = saved_errno;
}

}  // namespace

void arm() {
  pending = handled = nullptr;
  armed = true;
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_ONSTACK | SA_SIGINFO;
  for (guarded_signal& signal : signals) {
    struct sigaction current{};
    sigaction(signal.number, nullptr, &current);
    signal.has_saved = false;
    if (current.sa_sigaction == on_signal || (current.sa_handler == SIG_IGN && signal.number != SIGABRT)) continue;
    // A handler that came during an earlier trace passes the signal to this one, which must not pass it back.
    if (signal.is_taken.exchange(true) && current.sa_handler != SIG_DFL) continue;
    signal.previous = current;
    sigaction(signal.number, &action, nullptr);
  }
}

const char* pending_signal() { return pending; }

const char* handled_signal() { return handled; }

void resume() { handled = nullptr; }

void disarm() {
  for (guarded_signal& signal : signals) give_back(signal);
  armed = false;
}

}  // namespace kernelscope::recording::crash_guard
