#include "io/unchanged.hpp"

#include <mutex>
#include <unordered_set>
#include <vector>

#include "io/mapping.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {

struct change_watch::state {
  bus_error_guard guard;
  std::mutex mutex;
  std::unordered_set<std::shared_ptr<opened_file>> files;

  ~state() {
    for (const auto& file : files) --file->watchers;
  }

  void add(const std::shared_ptr<opened_file>& file) {
    const std::lock_guard lock(mutex);
    if (files.insert(file).second) ++file->watchers;
  }
};

namespace {

struct watch_list {
  std::mutex mutex;
  std::vector<std::shared_ptr<change_watch::state>> all;
};

watch_list& live_watches() {
  static watch_list& list = *new watch_list;  // Never destroyed: a program may read files while it exits.
  return list;
}

thread_local change_watch::state* this_threads_watch = nullptr;

}  // namespace

change_watch::change_watch() {
  if (this_threads_watch != nullptr) return;
  state_ = std::make_shared<state>();
  const std::lock_guard lock(live_watches().mutex);
  live_watches().all.push_back(state_);
  this_threads_watch = state_.get();
}

change_watch::~change_watch() {
  if (!state_) return;
  this_threads_watch = nullptr;
  const std::lock_guard lock(live_watches().mutex);
  std::erase(live_watches().all, state_);
}

void change_watch::check() const {
  if (!state_) return;
  const std::lock_guard lock(state_->mutex);
  for (const auto& file : state_->files) {
    if (file->has_changed()) refuse("{}: {}", printable(file->path), file_has_changed);
  }
}

void change_watch::note(const std::shared_ptr<opened_file>& file) {
  if (this_threads_watch != nullptr) return this_threads_watch->add(file);
  // A worker thread does not know whose work it does.
  const std::lock_guard lock(live_watches().mutex);
  for (const auto& watch : live_watches().all) watch->add(file);
}

}  // namespace kernelscope::io
