#include "timing/profile/thread_log.hpp"

#include <mutex>
#include <utility>

#include "backend/gpu.hpp"
#include "backend/nvtx.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "timing/profile/clock.hpp"

namespace kernelscope::profiling {
namespace {

constexpr const char* captured_cause = "the stream was being captured into a graph";

/// More than one, so that a backlog shrinks; few, so that no one scope pays for all of it.
constexpr int most_settled_at_a_close = 4;

}  // namespace

void thread_log::require_startable(std::string_view name) const {
  std::size_t named = 0;
  for (const section& each : open_) {
    if (each.by_name && each.name == name)
      fail("profile_start", "\"{}\" is open already on this thread; stop it first", printable(name));
    named += each.by_name ? 1 : 0;
  }
  if (named >= most_open_by_name)
    fail("profile_start", "{} sections are open on this thread, which is the limit; are they ever stopped?", named);
}

std::uint64_t thread_log::open(std::string_view name, const work& done, const stream* on, bool by_name) {
  const device where = on != nullptr ? device::gpu(gpu::current_device()) : device::host();
  const std::lock_guard lock(mutex_);
  if (by_name) require_startable(name);
  const auto parent = std::find_if(open_.rbegin(), open_.rend(), [](const section& each) { return !each.orphaned; });
  const call_tree::node_id node =
      tree_.find_or_add(parent == open_.rend() ? call_tree::root : parent->node, name, where);
  std::unique_ptr<stream_interval> interval;
  if (on != nullptr && !gpu::touches_capture(*on)) interval = intervals_.begin(where.index(), *on);

  section& opened = open_.emplace_back(++sections_opened_, node, done, by_name);
  opened.interval = std::move(interval);
  if (by_name) {
    opened.name = name;
    opened.nvtx_range = gpu::start_range(opened.name.c_str());
  } else {
    gpu::push_range(tree_[node].name.c_str());
  }
  opened.start_ns = now_ns();
  return opened.number;
}

void thread_log::close_scope(std::uint64_t number) noexcept {
  const std::lock_guard lock(mutex_);
  const std::int64_t end_ns = now_ns();
  for (std::size_t place = open_.size(); place-- > 0;) {
    if (open_[place].number == number) return close(place, end_ns);
  }
}

void thread_log::close_by_name(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const std::int64_t end_ns = now_ns();
  for (std::size_t place = open_.size(); place-- > 0;) {
    if (open_[place].by_name && open_[place].name == name) return close(place, end_ns);
  }
  const std::vector<std::string> names = names_open_by_name();
  fail("profile_stop", "\"{}\" is not open on this thread; {}", printable(name),
       names.empty() ? "nothing is" : formatted("the latest start was \"{}\"", printable(names.back())));
}

void thread_log::close(std::size_t place, std::int64_t end_ns) {
  section& closing = open_[place];
  if (closing.by_name) {
    gpu::end_range(closing.nvtx_range);
  } else {
    gpu::pop_range();
  }
  add_span({closing.node, device::host(), thread_, closing.start_ns, end_ns});
  if (tree_[closing.node].where.is_gpu()) {
    close_on_stream(closing);
  } else {
    tree_[closing.node].add(end_ns - closing.start_ns, closing.done);
  }
  if (!closing.orphaned) {
    for (std::size_t later = place + 1; later < open_.size(); ++later) open_[later].orphaned = true;
  }
  open_.erase(open_.begin() + static_cast<std::ptrdiff_t>(place));
}

void thread_log::close_on_stream(section& closing) {
  try {
    if (!closing.interval || gpu::touches_capture(closing.interval->on))
      return count_untimed(closing.node, captured_cause);
    closing.interval->stop.record(closing.interval->on);
  } catch (const error& problem) {
    return count_untimed(closing.node, problem.what());
  }
  for (int settled = 0; settled < most_settled_at_a_close && !unfinished_.empty(); ++settled) {
    unfinished_section oldest = std::move(unfinished_.front());
    unfinished_.pop_front();
    if (settle(oldest)) continue;
    unfinished_.push_back(std::move(oldest));  // To the back, so that one slow stream does not hold up the others.
    break;
  }
  if (unfinished_.size() >= most_unfinished) {
    return count_untimed(closing.node,
                         formatted("{} earlier sections were still waiting on their streams", most_unfinished));
  }
  unfinished_.push_back({closing.node, closing.done, std::move(closing.interval)});
}

bool thread_log::settle(unfinished_section& waiting) {
  try {
    if (!waiting.interval->is_done()) return false;
    add_span(waiting.interval->span(waiting.node));
    tree_[waiting.node].add(waiting.interval->duration_ns(), waiting.done);
    intervals_.give_back(std::move(waiting.interval));
  } catch (const error& problem) {
    count_untimed(waiting.node, problem.what());
  }
  return true;
}

void thread_log::count_untimed(call_tree::node_id node, const std::string& cause) {
  ++tree_[node].untimed_calls;
  ++untimed_by_cause_[cause];
}

inline void thread_log::add_span(const profile_span& span) {
  if (spans_.size() < most_spans) {
    spans_.push_back(span);
  } else {
    spans_[spans_added_ % most_spans] = span;
    // The ring outgrows the L2 cache.
    __builtin_prefetch(&spans_[(spans_added_ + 8) % most_spans], 1);
  }
  ++spans_added_;
}

void thread_log::attach(std::uint64_t thread) {
  const std::lock_guard lock(mutex_);
  thread_ = thread;
}

std::vector<std::string> thread_log::detach() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names = names_open_by_name();
  std::erase_if(open_, [](const section& each) { return each.by_name; });
  // A scope can outlive its thread, in a coroutine or a static object.
  for (section& each : open_) each.orphaned = true;
  return names;
}

std::vector<std::string> thread_log::names_open_by_name() const {
  std::vector<std::string> names;
  for (const section& each : open_) {
    if (each.by_name) names.push_back(each.name);
  }
  return names;
}

std::vector<std::string> thread_log::open_by_name() {
  const std::lock_guard lock(mutex_);
  return names_open_by_name();
}

void thread_log::add_to(merged_logs& all) {
  std::unique_lock lock(mutex_);
  std::deque<unfinished_section> taken = std::exchange(unfinished_, {});
  lock.unlock();
  for (const unfinished_section& waiting : taken) {
    try {
      waiting.interval->wait();
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): settling meets the same failure, and counts it
    }
  }
  lock.lock();
  for (unfinished_section& waiting : taken) {
    if (!settle(waiting)) unfinished_.push_back(std::move(waiting));
  }
  const std::vector<call_tree::node_id> renumbered = all.tree.merge(tree_);
  for (profile_span span : spans_) {
    span.row = renumbered[span.row];
    all.spans.push_back(span);
  }
  all.dropped_spans += static_cast<std::int64_t>(spans_added_ - spans_.size());
  for (const auto& [cause, count] : untimed_by_cause_) all.untimed_by_cause[cause] += count;
  for (const section& each : open_) all.open_names.push_back(tree_[each.node].name);
}

void thread_log::reset() {
  const std::lock_guard lock(mutex_);
  call_tree fresh(most_rows);
  for (section& each : open_) each.node = fresh.find_or_add_path(tree_, each.node);
  tree_ = std::move(fresh);
  spans_.clear();
  spans_added_ = 0;
  unfinished_.clear();
  intervals_ = {};
  untimed_by_cause_.clear();
}

}  // namespace kernelscope::profiling
