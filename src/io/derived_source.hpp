#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>

#include "io/source.hpp"

namespace kernelscope::io {

/// Bytes that are made when someone asks, and shared for as long as anyone holds them.
class derived_source : public source {
 public:
  /// `fill(out, count)` writes the first `count` bytes. It is asked for fewer than all only through `head`.
  using filler = std::function<void(char* out, std::uint64_t count)>;

  derived_source(std::string path, std::uint64_t size, filler fill)
      : source(std::move(path), size), fill_(std::move(fill)) {}

  held_bytes hold() const override {
    const std::lock_guard lock(mutex_);
    if (auto owner = made_.lock()) return {{static_cast<const char*>(owner.get()), size()}, owner};
    held_bytes held = head(size());
    made_ = held.owner;
    return held;
  }

  held_bytes head(std::uint64_t count) const override {
    const heap_bytes out(std::min(count, size()));
    fill_(out.data(), std::min(count, size()));
    return out.held();
  }

 private:
  filler fill_;
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const void> made_;
};

}  // namespace kernelscope::io
