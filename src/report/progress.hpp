#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

namespace kernelscope {

/// Whether standard error is a terminal that this job has in the foreground.
bool has_terminal();

/// On a terminal, ends a line that another program has left unfinished.
void start_fresh_line();

/// A bar on standard error. It shows only on a terminal, and only once the work has taken long enough to wonder about.
/// It erases itself when it is destroyed, so end its scope before printing.
class progress_bar {
 public:
  progress_bar();
  progress_bar(const progress_bar&) = delete;
  progress_bar& operator=(const progress_bar&) = delete;
  ~progress_bar() { close(); }

  /// Safe to call from several threads, and cheap enough to call for every tensor.
  void update(std::string_view stage, std::int64_t done, std::int64_t total);

  /// Erases the bar for good.
  void close();

  /// `update`, for the library's options. The bar must outlive it.
  std::function<void(std::string_view, std::int64_t, std::int64_t)> callback() {
    return [this](std::string_view stage, std::int64_t done, std::int64_t total) { update(stage, done, total); };
  }

 private:
  using clock = std::chrono::steady_clock;

  std::atomic<bool> enabled_;
  std::mutex mutex_;
  bool visible_ = false;
  clock::time_point next_draw_;
  std::string stage_;
  clock::time_point stage_start_;
  std::int64_t stage_first_ = 0;
};

}  // namespace kernelscope
