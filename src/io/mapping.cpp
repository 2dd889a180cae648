#include "io/mapping.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <map>
#include <mutex>
#include <system_error>

#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

/// Linux gives a process 65,530 mappings.
constexpr std::size_t most_mappings = 30'000;

/// The signal handler takes this lock too. That is safe, since no thread reads a mapping while it holds the lock.
struct mapping_table {
  std::mutex mutex;
  std::map<char*, std::shared_ptr<opened_file>, std::greater<>> by_start;
};

mapping_table& live_mappings() {
  static mapping_table& table = *new mapping_table;  // Never destroyed: a static object may hold a tensor.
  return table;
}

std::atomic<bool> pages_were_lost = false;

std::mutex guards_mutex;
int live_guards = 0;
/// It stays set where the program has put its own handler over ours, since that one may pass signals on to ours.
bool is_installed = false;
struct sigaction programs_action;

bool has_room_for_a_mapping() {
  const std::lock_guard lock(live_mappings().mutex);
  return live_mappings().by_start.size() < most_mappings;
}

void unmap(char* start, std::size_t size) {
  {
    const std::lock_guard lock(live_mappings().mutex);
    live_mappings().by_start.erase(start);
  }
  ::munmap(start, size);
}

/// Null unless all the bytes are in one.
char* start_of_mapping(std::string_view bytes) {
  const std::lock_guard lock(live_mappings().mutex);
  const auto found = live_mappings().by_start.lower_bound(bytes.data());
  if (found == live_mappings().by_start.end()) return nullptr;
  const auto& [start, file] = *found;
  return bytes.data() + bytes.size() - start <= file->status.st_size ? start : nullptr;
}

/// False if the address is in no mapping of a watched file.
bool replace_with_zeros(char* address) {
  const std::lock_guard lock(live_mappings().mutex);
  const auto found = live_mappings().by_start.lower_bound(address);
  if (found == live_mappings().by_start.end()) return false;
  const auto& [start, file] = *found;
  if (address - start >= file->status.st_size || file->watchers == 0) return false;
  file->lost_pages = true;
  pages_were_lost = true;
  return ::mmap(start, file->status.st_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void pass_to_program(int number, siginfo_t* details, void* context) {
  if (programs_action.sa_handler == SIG_DFL || programs_action.sa_handler == SIG_IGN) {
    ::sigaction(number, &programs_action, nullptr);
    static_cast<void>(std::raise(number));
  } else if ((programs_action.sa_flags & SA_SIGINFO) != 0) {
    programs_action.sa_sigaction(number, details, context);
  } else {
    programs_action.sa_handler(number);
  }
}

void on_bus_error(int number, siginfo_t* details, void* context) {
  const int saved_errno = errno;
  const bool is_ours = details->si_code == BUS_ADRERR && replace_with_zeros(static_cast<char*>(details->si_addr));
  errno = saved_errno;
  if (!is_ours) pass_to_program(number, details, context);
}

struct sigaction current_action() {
  struct sigaction action{};
  ::sigaction(SIGBUS, nullptr, &action);
  return action;
}

}  // namespace

std::optional<held_bytes> map_file(int descriptor, const std::shared_ptr<opened_file>& file) {
  if (!has_room_for_a_mapping()) return std::nullopt;
  const auto size = static_cast<std::size_t>(file->status.st_size);
  void* const memory = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED && errno == ENODEV) return std::nullopt;
  if (memory == MAP_FAILED) refuse("cannot map it: {}", std::generic_category().message(errno));

  const std::shared_ptr<char> owner(static_cast<char*>(memory), [size](char* start) { unmap(start, size); });
  const std::lock_guard lock(live_mappings().mutex);
  live_mappings().by_start.emplace(owner.get(), file);
  return held_bytes{{owner.get(), size}, owner};
}

void release_pages(std::string_view bytes) {
  // A page fault maps at least the first, and at most the second. So it may have brought back earlier bytes too.
  constexpr std::size_t least_mapped = 64 << 10, most_mapped = 2 << 20;
  char* const start = bytes.size() < least_mapped ? nullptr : start_of_mapping(bytes);
  if (start == nullptr) return;
  const std::size_t offset = bytes.data() - start, begin = offset - offset % most_mapped;
  ::madvise(start + begin, offset + bytes.size() - begin, MADV_DONTNEED);
}

bus_error_guard::bus_error_guard() {
  static_cast<void>(live_mappings());  // The handler must not be the first to use it.
  const std::lock_guard lock(guards_mutex);
  ++live_guards;
  const struct sigaction current = current_action();
  if (is_installed && current.sa_handler != SIG_DFL) return;
  programs_action = current;
  struct sigaction ours{};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  ::sigaction(SIGBUS, &ours, nullptr);
  is_installed = true;
}

bus_error_guard::~bus_error_guard() {
  const std::lock_guard lock(guards_mutex);
  if (--live_guards > 0 || current_action().sa_sigaction != on_bus_error) return;
  ::sigaction(SIGBUS, &programs_action, nullptr);
  is_installed = false;
}

bool any_file_lost_pages() { return pages_were_lost; }

}  // namespace kernelscope::io
