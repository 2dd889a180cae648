#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>

#include "kernelscope/kernel/log_writer.hpp"
#include "kernelscope/stream.hpp"

// The host side of KS_LOG. Unlike kernel.cuh, it needs the compiled library.

namespace kernelscope {

/// A record is one KS_LOG, or one tile.
struct log_contents {
  /// Whole lines, ordered by launch, block and thread. One thread's lines are in the order that it wrote them.
  std::string text;
  std::uint64_t kept = 0;
  /// Exact; but after a fault, when the device's counters are lost, a lower bound.
  std::uint64_t dropped = 0;
  /// The GPU's error, if it has one.
  std::string fault;
};

/// The text, then a line for what was dropped and one for the fault, if any.
std::string to_string(const log_contents& contents);

/// A buffer in pinned host memory that kernels on the current device write to. Create it before any graph capture, and
/// keep it until its kernels have finished. A line with up to 14 bytes of values takes 32 bytes.
class kernel_log {
 public:
  explicit kernel_log(std::size_t bytes = std::size_t{64} << 20);
  ~kernel_log();
  kernel_log(const kernel_log&) = delete;
  kernel_log& operator=(const kernel_log&) = delete;

  /// It stays valid across reads, so a captured graph can hold it.
  log_writer writer(const thread_filter& filter = {}) const { return {memory_, filter}; }

  /// Waits for the stream, and takes all records out of the log. No kernel on another stream may still be writing.
  /// A fault of the GPU does not throw: what was written before it is returned.
  log_contents read(stream on = {});

  /// Writes `to_string(read(on))` to the file.
  void print(stream on = {}, std::FILE* file = stdout);

 private:
  detail::log_memory memory_;
  int device_ = 0;
};

}  // namespace kernelscope
