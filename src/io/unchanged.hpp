#pragma once

#include <memory>

#include "kernelscope/error.hpp"

// Whatever reads the values of files does so under a watch, and checks it before it trusts a result.

namespace kernelscope::io {

struct opened_file;

/// Gathers the mapped files that are read while it lives, by its own thread and by threads that have no watch. If one
/// of those shrinks, the process goes on with zeros. A watch inside another of its thread leaves the work to that one.
class change_watch {
 public:
  change_watch();
  ~change_watch();
  change_watch(const change_watch&) = delete;
  change_watch& operator=(const change_watch&) = delete;

  /// Throws, with the file, if any of them has changed since it was opened.
  void check() const;

  /// For sources, before they hand out a file's bytes.
  static void note(const std::shared_ptr<opened_file>& file);

  struct state;

 private:
  std::shared_ptr<state> state_;
};

/// The result of `job`, unless a file changed under it. The change also takes the place of an error that it caused.
template <class Job>
auto while_unchanged(const Job& job) {
  const change_watch watch;
  auto result = [&] {
    try {
      return job();
    } catch (const error&) {
      watch.check();
      throw;
    }
  }();
  watch.check();
  return result;
}

}  // namespace kernelscope::io
