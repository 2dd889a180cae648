#include "trace/record/values_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::recording {
namespace {

/// One thread's task is an aligned part of a file, of the size of the page cache's largest pages.
constexpr std::uint64_t stripe_bytes = 2 << 20;
/// Less is one thread's work anyway, and is not worth a file of its own.
constexpr std::uint64_t smallest_values = stripe_bytes;
/// More do not make the page cache faster.
constexpr std::size_t most_threads = 16;
/// Headers are padded to whole pages. One has room for all of a tensor's entry but its text.
constexpr std::uint64_t page_bytes = 4096;
/// The bytes that a character of a name can take: it is written three times, and escaped up to twice over.
constexpr std::uint64_t most_escaped = 10;
/// MADV_POPULATE_WRITE of Linux 5.14, which older headers lack.
constexpr int populate_for_writing = 23;

/// Where a page that was written once may need new room later, a full disk would kill the program with SIGBUS. Over a
/// network, mappings are slow.
bool can_map(const struct statfs& medium) {
  return medium.f_type == EXT4_SUPER_MAGIC || medium.f_type == XFS_SUPER_MAGIC || medium.f_type == TMPFS_MAGIC ||
         medium.f_type == OVERLAYFS_SUPER_MAGIC;
}

/// Past the limit, the program's own thread would be killed by SIGXFSZ.
bool may_have_size(std::uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

std::uint64_t stripe_of(const values_piece& piece) { return (piece.file->header_room() + piece.offset) / stripe_bytes; }

/// In the order of files and offsets, and none across two stripes.
std::vector<values_piece> cut_at_stripes(const std::vector<values_piece>& pieces) {
  std::vector<values_piece> result;
  for (values_piece left : pieces) {
    while (left.bytes > 0) {
      const std::uint64_t stripe_end = (stripe_of(left) + 1) * stripe_bytes - left.file->header_room();
      const std::uint64_t bytes = std::min(left.bytes, stripe_end - left.offset);
      result.push_back({left.file, left.offset, left.data, bytes});
      left = {left.file, left.offset + bytes, left.data + bytes, left.bytes - bytes};
    }
  }
  std::ranges::sort(result, {}, [](const values_piece& piece) { return std::pair(piece.file, piece.offset); });
  return result;
}

/// Cuts the pieces between each two neighbours that are not `together`.
template <class Together>
std::vector<std::span<const values_piece>> groups_of(std::span<const values_piece> pieces, Together together) {
  std::vector<std::span<const values_piece>> groups;
  for (std::size_t first = 0, end = 1; end <= pieces.size(); ++end) {
    if (end < pieces.size() && together(pieces[end - 1], pieces[end])) continue;
    groups.push_back(pieces.subspan(first, end - first));
    first = end;
  }
  return groups;
}

bool share_a_stripe(const values_piece& a, const values_piece& b) {
  return a.file == b.file && stripe_of(a) == stripe_of(b);
}

bool are_adjacent(const values_piece& a, const values_piece& b) { return a.offset + a.bytes == b.offset; }

}  // namespace

values_file::values_file(const rank_folder& folder, std::string name, std::uint64_t header_room, std::uint64_t bytes,
                         bool can_map)
    : folder_(folder), name_(std::move(name)), header_room_(header_room), bytes_(bytes), can_map_(can_map) {
  descriptor_ = openat(folder.descriptor(), name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) folder_.cannot_write(name_, errno);
  if (!can_map) return;
  const auto length = static_cast<off_t>(size());
  if (fallocate(descriptor_, 0, 0, length) != 0 && ftruncate(descriptor_, length) != 0) problem_ = errno;
}

values_file::~values_file() {
  close();
  if (!name_.empty()) unlinkat(folder_.descriptor(), name_.c_str(), 0);
}

void values_file::write(std::span<const values_piece> run) {
  if (problem_ != 0) return;
  // Linux lets one thread at a time write to a file, but any number fill its mapping.
  const std::unique_lock turn(writing_, std::try_to_lock);
  if (!turn && can_map_ && write_through_mapping(run)) return;
  std::vector<std::string_view> parts;
  for (const values_piece& piece : run) parts.emplace_back(reinterpret_cast<const char*>(piece.data), piece.bytes);
  if (const int problem = write_at(descriptor_, header_room_ + run.front().offset, parts)) problem_ = problem;
}

bool values_file::write_through_mapping(std::span<const values_piece> run) {
  std::call_once(mapped_, [&] {
    void* const address = mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (address == MAP_FAILED) return;
    mapping_ = static_cast<unsigned char*>(address);
    madvise(mapping_, size(), MADV_HUGEPAGE);  // One fault for a stripe, and none reads ahead into another's.
  });
  if (mapping_ == nullptr) return false;
  static const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  const std::uint64_t begin = (header_room_ + run.front().offset) / page * page;
  const std::uint64_t length = header_room_ + run.back().offset + run.back().bytes - begin;
  // This fails where a store would raise SIGBUS.
  if (madvise(mapping_ + begin, length, populate_for_writing) != 0) return false;
  for (const values_piece& piece : run) std::memcpy(mapping_ + header_room_ + piece.offset, piece.data, piece.bytes);
  // The values stay in the page cache. Left to `close`, unmapping them all would be one thread's work.
  madvise(mapping_ + begin, length, MADV_DONTNEED);
  return true;
}

void values_file::close() {
  if (mapping_ != nullptr) munmap(std::exchange(mapping_, nullptr), size());
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0) problem_ = errno;
}

void values_file::publish(std::int64_t number, std::string_view header) {
  if (header.size() != header_room_) problem_ = EOVERFLOW;
  if (problem_ != 0) folder_.cannot_write(io::trace_file_name(number), problem_);
  folder_.write_and_rename(name_, number, {header});
  name_.clear();
}

std::unique_ptr<values_file> values_store::create(std::uint64_t bytes, std::uint64_t text_bytes) {
  if (bytes < smallest_values || chosen_.watch) return nullptr;
  const std::uint64_t header_room = round_up(metadata_bytes_ + most_escaped * text_bytes, page_bytes) + page_bytes;
  const std::uint64_t size = header_room + bytes;

  // Earlier tensors may still be in the ring or in memory, and must not find their room taken.
  const std::uint64_t needed = size + chosen_.ring_bytes + 2 * backlog_bytes;
  struct statfs medium{};
  if (fstatfs(folder_.descriptor(), &medium) != 0) return nullptr;
  const bool is_nearly_full = medium.f_blocks != 0 && medium.f_bavail * medium.f_bsize < needed;
  if (is_nearly_full || used_bytes_ + needed > chosen_.budget || !may_have_size(size)) return nullptr;

  try {
    const std::string name = formatted("{}-{}", partial_name, ++created_);
    auto file = std::make_unique<values_file>(folder_, name, header_room, bytes, can_map(medium));
    used_bytes_ += size;
    return file;
  } catch (const error&) {
    return nullptr;  // If the trouble lasts, the archive meets it too, and reports it.
  }
}

void values_store::write(const std::vector<values_piece>& pieces) const {
  const std::vector<values_piece> sorted = cut_at_stripes(pieces);
  const auto stripes = groups_of(sorted, share_a_stripe);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t stripe = next++; stripe < stripes.size(); stripe = next++) {
      for (const auto run : groups_of(stripes[stripe], are_adjacent)) run.front().file->write(run);
    }
  };
  // Not `parallel_for`: it reads the environment, which the program may be changing while the writer runs.
  const std::size_t threads = std::min({stripes.size(), most_threads, static_cast<std::size_t>(chosen_.threads)});
  std::vector<std::jthread> workers;
  try {
    while (workers.size() + 1 < threads) workers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
  }
  work();
}

}  // namespace kernelscope::recording
