#include "trace/record/values_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "trace/format/trace_format.hpp"

namespace kernelscope::recording {
namespace {

/// MADV_POPULATE_WRITE of Linux 5.14, which older headers lack.
constexpr int populate_for_writing = 23;

}  // namespace

values_file::values_file(const rank_folder& folder, std::string name, std::uint64_t header_room, std::uint64_t bytes,
                         bool suits_mapping)
    : folder_(folder), name_(std::move(name)), header_room_(header_room), bytes_(bytes) {
  descriptor_ = openat(folder.descriptor(), name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) folder_.cannot_write(name_, errno);
  can_map_ = suits_mapping && fallocate(descriptor_, 0, 0, static_cast<off_t>(size())) == 0;
}

values_file::~values_file() {
  close();
  if (!name_.empty()) unlinkat(folder_.descriptor(), name_.c_str(), 0);
}

std::pair<std::uint64_t, std::uint64_t> values_file::stripe_around(std::uint64_t offset) const {
  const std::uint64_t in_file = (header_room_ + offset) / stripe_bytes * stripe_bytes;
  return {std::max(in_file, header_room_) - header_room_, std::min(in_file + stripe_bytes, size()) - header_room_};
}

void values_file::write(std::span<const values_piece> pieces, write_method method) {
  if (problem_ != 0) return;
  if (method == write_method::mapped && write_through_mapping(pieces)) return;
  write_plainly(pieces);
}

void values_file::write_plainly(std::span<const values_piece> pieces) {
  for (auto next = pieces.begin(); next != pieces.end();) {
    const std::uint64_t begin = next->offset;
    std::vector<std::string_view> adjacent;
    for (std::uint64_t end = begin; next != pieces.end() && next->offset == end; end += next++->bytes) {
      adjacent.emplace_back(reinterpret_cast<const char*>(next->data), next->bytes);
    }
    if (const int problem = write_at(descriptor_, header_room_ + begin, adjacent)) problem_ = problem;
  }
}

bool values_file::write_through_mapping(std::span<const values_piece> pieces) {
  std::call_once(mapped_, [&] {
    void* const address = mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (address == MAP_FAILED) return;
    mapping_ = static_cast<unsigned char*>(address);
    madvise(mapping_, size(), MADV_HUGEPAGE);  // One fault for a stripe, and none reads ahead into another's.
  });
  if (mapping_ == nullptr) return false;
  const std::uint64_t begin = (header_room_ + pieces.front().offset) / stripe_bytes * stripe_bytes;
  const std::uint64_t length = std::min(stripe_bytes, size() - begin);
  // This fails where a store would raise SIGBUS.
  if (madvise(mapping_ + begin, length, populate_for_writing) != 0) return false;
  for (const values_piece& piece : pieces) std::memcpy(mapping_ + header_room_ + piece.offset, piece.data, piece.bytes);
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

}  // namespace kernelscope::recording
