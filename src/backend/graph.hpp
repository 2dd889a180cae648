#pragma once

#include <functional>
#include <memory>

#include "kernelscope/stream.hpp"

namespace kernelscope::gpu {

/// The work that a function enqueues, as a graph that can be launched again and again.
class captured_graph {
 public:
  /// Throws if the function does, or if it did what a capture forbids. The stream can be used afterwards either way.
  captured_graph(stream on, const std::function<void()>& enqueue);

  void launch(stream on) const;

 private:
  struct destroy {
    void operator()(void* handle) const noexcept;
  };
  std::unique_ptr<void, destroy> handle_;
};

}  // namespace kernelscope::gpu
