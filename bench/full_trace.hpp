#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <kernelscope/trace.hpp>
#include <stdexcept>
#include <thread>

#include "figure.hpp"

// How fast a full trace is written, beside plain writes of the same tensors to the same folder. Neither waits for the
// disk behind the page cache.

namespace full_trace {

constexpr std::size_t tokens = 2048, width = 2048, key_width = 512, hidden = 8192, vocabulary = 128256, layers = 16;
/// The tensors are taken from a buffer of this size, which is larger than any cache.
constexpr std::size_t source_bytes = std::size_t{1} << 30;

struct extent {
  std::size_t offset, bytes;
};

/// The outputs of the modules of Llama 3.2 1B in bf16: 3.3 GB.
inline std::vector<extent> tensors() {
  std::vector<extent> all;
  std::size_t offset = 0;
  const auto add = [&](std::size_t channels) {
    const std::size_t bytes = 2 * tokens * channels;
    if (offset + bytes > source_bytes) offset = 0;
    all.push_back({offset, bytes});
    offset += bytes;
  };
  for (std::size_t layer = 0; layer < layers; ++layer) {
    for (const std::size_t channels : {width, width, key_width, key_width, width, width, width}) add(channels);
    for (const std::size_t channels : {hidden, hidden, hidden, width, width, width}) add(channels);
  }
  add(vocabulary);
  return all;
}

/// In GB/s, as the median of three. `prepare` is not timed.
inline double rate_of(const std::function<void()>& prepare, const std::function<void()>& write) {
  double bytes = 0;
  for (const extent& tensor : tensors()) bytes += static_cast<double>(tensor.bytes);
  std::vector<double> rates;
  for (int run = 0; run < 3; ++run) {
    prepare();
    const auto start = std::chrono::steady_clock::now();
    write();
    rates.push_back(bytes / 1e9 / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(rates.begin(), rates.end());
  return rates[1];
}

/// Large tensors are cut into several files, so that no thread is left to finish alone.
inline double plain_rate(const std::string& folder, const char* source, unsigned threads) {
  constexpr std::size_t largest_file = 32 << 20;
  std::vector<extent> files;
  for (const extent& tensor : tensors()) {
    for (std::size_t done = 0; done < tensor.bytes; done += largest_file) {
      files.push_back({tensor.offset + done, std::min(largest_file, tensor.bytes - done)});
    }
  }
  const auto path_of = [&](std::size_t file) { return folder + "/plain" + std::to_string(file); };
  const auto remove_files = [&] {
    for (std::size_t file = 0; file < files.size(); ++file) unlink(path_of(file).c_str());
  };
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> has_failed = false;
  const auto work = [&] {
    for (std::size_t file = next++; file < files.size(); file = next++) {
      const int out = open(path_of(file).c_str(), O_WRONLY | O_CREAT, 0600);
      if (write(out, source + files[file].offset, files[file].bytes) != ssize_t(files[file].bytes)) has_failed = true;
      close(out);
    }
  };
  const double rate = rate_of(remove_files, [&] {
    next = 0;
    std::vector<std::thread> workers(threads);
    for (std::thread& worker : workers) worker = std::thread(work);
    for (std::thread& worker : workers) worker.join();
  });
  remove_files();
  if (has_failed) throw std::runtime_error("cannot write 3.3 GB to " + folder);
  return rate;
}

/// From the first large trace point to the end of the trace.
inline double traced_rate(const std::string& folder, const char* source, kernelscope::stream on) {
  setenv("KERNELSCOPE_TRACE_MODE", "full", 1);
  unsetenv("KERNELSCOPE_TRACE_RING");
  std::optional<kernelscope::tracer> tracer;
  const auto start = [&] {
    tracer.emplace(folder, kernelscope::trace_options{true});
    KS_TRACE("first use", kernelscope::view(source, kernelscope::dtype::u8, {16}), on);
  };
  const std::vector<extent> all = tensors();
  const double rate = rate_of(start, [&] {
    for (const extent& tensor : all) {
      KS_TRACE("x", kernelscope::view(source + tensor.offset, kernelscope::dtype::bf16, {tensor.bytes / 2}), on);
    }
    if (tracer->finish().tensors != std::int64_t(all.size()) + 1) throw std::runtime_error("tensors are missing");
  });
  start();  // Frees the room.
  return rate;
}

/// `source` is on the host or the device, and `on_host` is for the plain writes. Each has `source_bytes`.
inline void report(const std::string& name, const std::string& folder, const char* source, const char* on_host,
                   kernelscope::stream on = {}) {
  const double by_four = plain_rate(folder, on_host, 4);
  const double by_all = plain_rate(folder, on_host, std::thread::hardware_concurrency());
  const double traced = traced_rate(folder, source, on);
  report_figure(name, traced, "GB/s", "plain writes from 4 threads", by_four);
  report_figure(name + ", beside every core", traced, "GB/s", "plain writes from every core", by_all);
}

}  // namespace full_trace
