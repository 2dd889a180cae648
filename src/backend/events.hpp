#pragma once

#include <memory>

#include "kernelscope/stream.hpp"

// Every call here is safe while some other stream is being captured.

namespace kernelscope::gpu {

/// A timestamp in a stream of the device that was current when it was made.
class event {
 public:
  event();

  void record(stream on);
  bool is_done() const;
  void wait() const;
  /// Both must be done. The runtime answers in a float of milliseconds: a span of one second is exact to 60 ns.
  double seconds_since(const event& earlier) const;

 private:
  struct destroy {
    void operator()(void* handle) const noexcept;
  };
  std::unique_ptr<void, destroy> handle_;
};

/// A stream of the current device that waits for no other.
class private_stream {
 public:
  private_stream();

  stream get() const { return stream::from_handle(handle_.get()); }

 private:
  struct destroy {
    void operator()(void* handle) const noexcept;
  };
  std::unique_ptr<void, destroy> handle_;
};

/// As `is_capturing`, but also true for the null stream while a capture forbids its use.
bool touches_capture(stream on);

}  // namespace kernelscope::gpu
