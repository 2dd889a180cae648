#include "trace/record/values_store.hpp"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::recording {
namespace {

/// Less is one thread's work anyway, and is not worth a file of its own.
constexpr std::uint64_t smallest_values = stripe_bytes;
/// Headers are padded to whole pages. One has room for all of a tensor's entry but its text.
constexpr std::uint64_t page_bytes = 4096;
/// The bytes that a character of a name can take: it is written three times, and escaped up to twice over.
constexpr std::uint64_t most_escaped = 10;

/// Where a page that was written once may need new room later, a full disk would kill the program with SIGBUS. In tmpfs
/// and over a network, mappings are slow.
bool suits_mapping(const struct statfs& medium) {
  return medium.f_type == EXT4_SUPER_MAGIC || medium.f_type == XFS_SUPER_MAGIC ||
         medium.f_type == OVERLAYFS_SUPER_MAGIC;
}

/// Past the limit, the program's own thread would be killed by SIGXFSZ.
bool may_have_size(std::uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

}  // namespace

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
    auto file = std::make_unique<values_file>(folder_, name, header_room, bytes, suits_mapping(medium));
    used_bytes_ += size;
    return file;
  } catch (const error&) {
    return nullptr;  // If the trouble lasts, the archive meets it too, and reports it.
  }
}

}  // namespace kernelscope::recording
