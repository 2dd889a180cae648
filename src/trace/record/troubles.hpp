#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

namespace kernelscope::recording {

/// What a trace must admit to: how many tensors it lost, and why. For any thread.
class troubles {
 public:
  /// Every file repeats the notes, so a fault at each trace point must not add one each time.
  static constexpr std::size_t most_notes = 6, longest_note = 400;

  void note(const std::string& text) {
    const std::lock_guard lock(mutex_);
    const std::string cut = text.substr(0, longest_note);
    if (notes_.size() < most_notes && std::ranges::find(notes_, cut) == notes_.end()) notes_.push_back(cut);
  }

  void lose(std::int64_t tensors, const std::string& why) {
    if (tensors == 0) return;
    note(why);
    const std::lock_guard lock(mutex_);
    lost_ += tensors;
  }

  std::int64_t lost() const {
    const std::lock_guard lock(mutex_);
    return lost_;
  }

  std::vector<std::string> notes() const {
    const std::lock_guard lock(mutex_);
    return notes_;
  }

 private:
  mutable std::mutex mutex_;
  std::int64_t lost_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace kernelscope::recording
