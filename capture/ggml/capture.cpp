// Runs the recorder inside the program's calls. Whatever goes wrong here ends the recording with a note, and leaves the
// program to compute what it would have.
#include "capture.hpp"

#include <list>
#include <mutex>
#include <span>

#include "core/text.hpp"
#include "note.hpp"
#include "recorder.hpp"

namespace kernelscope::ggml {
namespace {

class process_capture {
 public:
  /// Never destroyed: a thread may compute while the program exits.
  static process_capture& instance() {
    static auto* only = new process_capture;
    return *only;
  }

  /// Graphs of several threads take turns, so that their steps do not mix.
  std::mutex turn;

  /// Runs a part of the recording, and gives its result, or false once the recording has ended.
  template <class Work>
  bool attempt(Work work) {
    if (has_ended_) return false;
    try {
      return work();
    } catch (const std::exception& failure) {
      note(has_begun_ ? "the rest of ggml's graphs are not recorded: " : "ggml is not recorded: ",
           printable(failure.what()).c_str());
      if (has_begun_) detail::admit_loss("the rest of ggml's graphs are not recorded");
      has_ended_ = true;
      return false;
    }
  }

  /// Throws for a ggml that cannot be read.
  const library& library_of(const program& host) {
    for (const library& known : libraries_) {
      if (known.serves(host)) return known;
    }
    return libraries_.emplace_back(host);
  }

  void begin(const program& host, const compute_graph& given) {
    if (!recorder_) recorder_.emplace();
    recorder_->begin(library_of(host), host.files, given);
    has_begun_ = true;
  }

  /// For a program that shows only its nodes, each in turn. Begins their graph at its first.
  void follow(const program& host, const tensor& node) {
    if (awaited_.empty() || awaited_.back() != &node) {
      library_of(host);
      require_tracing();
      const compute_graph* graph = graph_starting_with(node);
      if (graph == nullptr) {
        throw std::runtime_error("the callback needs one graph at a time, made in the same context as its nodes");
      }
      begin(host, *graph);
      const std::span nodes(graph->nodes, graph->node_count);
      awaited_.assign(nodes.rbegin(), nodes.rend());
    }
    awaited_.pop_back();
  }

  bool wants(const tensor& node) {
    if (!recorder_ || !recorder_->wants(node)) return false;
    if (!std::exchange(has_noted_fusion_, true)) {
      note(
          "watching ggml's nodes undoes their fusion: results may round differently, and a fault in a fused kernel may "
          "not show");
    }
    return true;
  }

  bool take(const tensor& node) {
    if (recorder_) recorder_->take(node);
    return true;
  }

  /// Throws if this process cannot add to the trace. The recorder has then said why.
  void require_tracing() const {
    if (!tracing()) throw std::runtime_error(has_begun_ ? "the trace has ended" : "tracing is off in that process");
  }

 private:
  std::list<library> libraries_;
  std::optional<recorder> recorder_;
  /// The nodes that `follow` has yet to see, the next one last.
  std::vector<const tensor*> awaited_;
  bool has_begun_ = false, has_ended_ = false, has_noted_fusion_ = false;
};

/// While this thread is inside a call that is being recorded.
thread_local bool is_observing = false;

/// Puts a callback on the scheduler for one call, in front of the program's own.
class observation {
 public:
  /// Throws if the program's ggml does not offer the way.
  observation(const program& host, const compute_call& call)
      : host_(host), call_(call), set_callback_(function_named(host, "ggml_backend_sched_set_eval_callback")) {
    is_observing = true;
    set_callback_(call.scheduler, on_node, this);
  }

  ~observation() {
    set_callback_(call_.scheduler, call_.theirs.call, call_.theirs.data);
    is_observing = false;
  }

  observation(const observation&) = delete;
  observation& operator=(const observation&) = delete;

 private:
  using setter = void (*)(void*, decltype(eval_callback::call), void*);

  static bool on_node(const tensor* node, bool ask, void* self) {
    auto& observer = *static_cast<observation*>(self);
    return ask ? observer.wants(*node) : observer.take(*node);
  }

  bool wants(const tensor& node) {
    they_want_ = call_.theirs.call != nullptr && call_.theirs.call(&node, true, call_.theirs.data);
    const bool we_want = capture_.attempt([&] {
      // Not before: the scheduler may allocate the graph inside the call.
      if (!std::exchange(has_begun_, true)) capture_.begin(host_, *call_.graph);
      return capture_.wants(node);
    });
    return we_want || they_want_;
  }

  /// The program's callback comes first, because it may change the values that later nodes read.
  bool take(const tensor& node) {
    const bool goes_on = !they_want_ || call_.theirs.call(&node, false, call_.theirs.data);
    capture_.attempt([&] { return capture_.take(node); });
    return goes_on;
  }

  process_capture& capture_ = process_capture::instance();
  const program& host_;
  const compute_call& call_;
  const setter set_callback_;
  bool has_begun_ = false, they_want_ = false;
};

}  // namespace
}  // namespace kernelscope::ggml

using namespace kernelscope::ggml;

int kernelscope_ggml_compute(const program& host, const compute_call& call) {
  if (is_observing) return call.compute(call.scheduler, call.graph);
  process_capture& capture = process_capture::instance();
  std::unique_lock turn(capture.turn);
  std::optional<observation> observer;
  capture.attempt([&] {
    capture.library_of(host);
    capture.require_tracing();
    observer.emplace(host, call);
    return true;
  });
  if (!observer) turn.unlock();
  return call.compute(call.scheduler, call.graph);
}

bool kernelscope_ggml_observe(const program& host, const tensor* node, bool ask) {
  // A program with shared libraries is recorded without its help.
  if (is_observing) return !ask;
  process_capture& capture = process_capture::instance();
  const std::lock_guard turn(capture.turn);
  if (!ask) {
    capture.attempt([&] { return capture.take(*node); });
    return true;
  }
  return capture.attempt([&] {
    capture.follow(host, *node);
    return capture.wants(*node);
  });
}
