#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "timing/profile/call_tree.hpp"
#include "timing/profile/stream_interval.hpp"

namespace kernelscope::profiling {

/// The logs of all threads, added up.
struct merged_logs {
  call_tree tree{SIZE_MAX};
  /// Their rows are the tree's nodes.
  std::vector<profile_span> spans;
  std::int64_t dropped_spans = 0;
  std::map<std::string, std::int64_t> untimed_by_cause;
  std::vector<std::string> open_names;
};

/// What one thread has recorded. Only that thread may call it, except where a comment says otherwise.
class thread_log {
 public:
  static constexpr std::size_t most_rows = 4096;
  static constexpr std::size_t most_spans = 65536;
  static constexpr std::size_t most_open_by_name = 1024;
  /// Several times the launches that a stream holds.
  static constexpr std::size_t most_unfinished = 16384;

  /// `on` is null for the CPU. Returns the number that closes a scope.
  std::uint64_t open(std::string_view name, const work& done, const stream* on, bool by_name);
  /// For any thread: a coroutine can take a scope elsewhere.
  void close_scope(std::uint64_t number) noexcept;
  void close_by_name(std::string_view name);

  /// A log passes from a thread that ends to one that starts. `detach` gives the names that were never stopped.
  void attach(std::uint64_t thread);
  std::vector<std::string> detach();

  std::vector<std::string> open_by_name();

  /// For any thread, but not both at once. The first waits for streams, and does not hold up the log's thread
  /// meanwhile.
  void add_to(merged_logs& all);
  void reset();

 private:
  struct section {
    /// Without a constructor, the whole would first be zeroed, by an instruction that is slow to start.
    section(std::uint64_t serial, call_tree::node_id row, const work& amounts, bool named)
        : number(serial), node(row), done(amounts), by_name(named) {}

    std::uint64_t number;
    call_tree::node_id node;
    work done;
    bool by_name;
    /// A section that has outlived its parent is no parent itself. Otherwise two that overlap in turn would nest for
    /// ever.
    bool orphaned = false;
    /// Kept for a section opened by name, whose row may be the shared one.
    std::string name;
    std::uint64_t nvtx_range = 0;
    std::int64_t start_ns = 0;
    /// Null on the CPU, and for a section that began during a capture.
    std::unique_ptr<stream_interval> interval;
  };

  struct unfinished_section {
    call_tree::node_id node;
    work done;
    std::unique_ptr<stream_interval> interval;
  };

  std::vector<std::string> names_open_by_name() const;
  void require_startable(std::string_view name) const;
  void close(std::size_t place, std::int64_t end_ns);
  void close_on_stream(section& closing);
  /// False if the stream has not got that far.
  bool settle(unfinished_section& waiting);
  void count_untimed(call_tree::node_id node, const std::string& cause);
  void add_span(const profile_span& span);

  std::mutex mutex_;
  std::uint64_t thread_ = 0;
  std::uint64_t sections_opened_ = 0;
  std::vector<section> open_;
  call_tree tree_{most_rows};
  /// A ring.
  std::vector<profile_span> spans_;
  std::uint64_t spans_added_ = 0;
  std::deque<unfinished_section> unfinished_;
  interval_pool intervals_;
  std::map<std::string, std::int64_t> untimed_by_cause_;
};

}  // namespace kernelscope::profiling
