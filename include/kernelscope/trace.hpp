#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

/// KS_TRACE(name, tensor[, stream[, details]]) records a tensor with this source line. While tracing is off, the
/// arguments are not evaluated.
#define KS_TRACE(...) \
  (::kernelscope::tracing() ? ::kernelscope::detail::trace_from({__FILE__, __LINE__}, __VA_ARGS__) : void())

namespace kernelscope {

/// How many positions of a tensor's first axis hold values, the others being padding. By default all do.
class row_count {
 public:
  constexpr row_count() = default;
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  constexpr row_count(Integer count) : count_(static_cast<std::int64_t>(count)), declared_(true) {}

  /// A 32-bit or 64-bit count that is read when the tensor is: on the stream, and again at each replay of a graph.
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  constexpr row_count(const Integer* address) : address_(address), bytes_(sizeof(Integer)), declared_(true) {
    static_assert(sizeof(Integer) == 4 || sizeof(Integer) == 8, "kernelscope: a count of rows has 32 or 64 bits");
  }

  constexpr bool is_declared() const { return declared_; }
  constexpr std::int64_t count() const { return count_; }
  constexpr const void* address() const { return address_; }
  /// Of the integer at `address`; 0 for a count given by value.
  constexpr int bytes() const { return bytes_; }

 private:
  std::int64_t count_ = 0;
  const void* address_ = nullptr;
  int bytes_ = 0;
  bool declared_ = false;
};

/// The latest tensor that was traced under a name, or the `earlier`-th before it.
struct trace_input {
  trace_input(std::string name, int earlier = 0) : name(std::move(name)), earlier(earlier) {}
  trace_input(const char* name, int earlier = 0) : name(name), earlier(earlier) {}

  std::string name;
  int earlier;
};

/// What a view cannot say about a tensor. docs/trace-format.md defines each field.
struct trace_details {
  row_count valid_rows = {};
  /// The precision that it was computed in, where its dtype would mislead: a name as for `diff --precision`.
  std::string_view precision = {};
  /// The operation that made it, and all the nearest traced tensors that it was computed from.
  std::string_view op = {};
  std::vector<trace_input> inputs = {};
  /// Each weight or cache that went in, as "NAME=FORMAT".
  std::vector<std::string> weights = {};
  /// The names of traced tensors that say which of its tokens are not padding, and where each is in its sequence.
  std::string_view mask = {}, positions = {};
  /// On a model's first input: the path or the name that its weights were loaded from.
  std::string_view model = {};
  /// If it is only this rank's shard or partial sum: how many ranks' parts make the whole.
  int parts = 1;
};

struct source_line {
  std::string_view file = {};
  int line = 0;
};

/// Records a copy of the tensor if tracing is on. Ordinary host memory is copied before the call returns. Device and
/// pinned memory is copied on the stream without waiting, and at each replay if the stream is being captured.
///
/// Throws only for a bad argument. A tensor that cannot be recorded is counted in the trace instead.
void trace(std::string_view name, const tensor_view& tensor, stream on = {}, const trace_details& details = {},
           source_line where = {});

/// Begins the next step; the first is step 0. In a graph, each replay begins one.
void trace_step(stream on = {});

struct trace_options {
  /// Whether to replace a trace that the folder already holds. Otherwise it is refused.
  bool overwrite = false;
  /// For a process whose launcher does not say, or says otherwise. With a rank, the launcher is not asked at all.
  std::optional<int> rank = {}, world_size = {};
};

struct trace_outcome {
  std::int64_t tensors = 0;
  /// Why tensors are missing, if any are.
  std::vector<std::string> warnings;
};

namespace recording {
class session;
}

/// Turns tracing on, for all threads, until it ends. One trace is recorded at a time.
class tracer {
 public:
  /// Throws if the folder cannot be written or holds a trace, or if another trace is being recorded.
  explicit tracer(const std::string& folder, const trace_options& options = {});
  ~tracer();
  tracer(const tracer&) = delete;
  tracer& operator=(const tracer&) = delete;

  /// Ends the trace before the destructor does. This waits for each traced GPU, so no capture may be under way.
  trace_outcome finish();

 private:
  trace_outcome end();

  std::shared_ptr<recording::session> session_;
};

namespace detail {

/// True also until the first trace point has looked at the environment.
extern std::atomic<bool> may_be_tracing;
bool is_tracing();
/// For a process that no launcher gave a rank. It counts if KERNELSCOPE_TRACE has not yet started its trace.
void offer_rank(int rank, int world_size);
/// For a recorder that has failed: the trace then says that it is incomplete, and why.
void admit_loss(const std::string& reason);
/// For a program that does not run to its end, as after an exception: the trace will say that it was cut short.
void admit_interruption(const std::string& reason);
/// Ends the trace as an exit does, for a process that will run no exit handlers.
void finish_at_exit();

inline void trace_from(source_line where, std::string_view name, const tensor_view& tensor, stream on = {},
                       const trace_details& details = {}) {
  trace(name, tensor, on, details, where);
}

}  // namespace detail

/// Whether trace points are on. The first call starts the trace that KERNELSCOPE_TRACE asks for.
inline bool tracing() {
  return __builtin_expect(static_cast<long>(detail::may_be_tracing.load(std::memory_order_relaxed)), 0) != 0 &&
         detail::is_tracing();
}

}  // namespace kernelscope
