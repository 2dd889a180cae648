#include "io/formats/zip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <mutex>

#include "io/coverage.hpp"
#include "io/cursor.hpp"
#include "io/formats/records.hpp"
#include "io/limits.hpp"

namespace kernelscope::io {
namespace {

constexpr std::string_view local_mark = "PK\3\4", entry_mark = "PK\1\2", end_mark = "PK\5\6";
constexpr std::string_view end64_mark = "PK\6\6", locator64_mark = "PK\6\7";
constexpr std::uint64_t local_bytes = 30, end_bytes = 22, end64_bytes = 56, locator64_bytes = 20,
                        longest_comment = 0xFFFF;
/// A writer that cannot seek puts a member's checksum and sizes after its data.
constexpr std::uint64_t longest_descriptor = 24;
constexpr int encrypted_flag = 1, descriptor_flag = 8;
/// A 32-bit field with this value is given in the zip64 extra instead.
constexpr std::uint64_t overflowed = 0xFFFFFFFF;
constexpr int stored = 0, deflated = 8;

struct directory_entry {
  std::string name;
  int method = stored;
  std::uint32_t checksum = 0;
  std::uint64_t size = 0, packed_size = 0, local_start = 0, data_start = 0;
  bool has_descriptor = false;
};

/// Fills `out` from the start of the stream.
void inflate_into(std::string_view packed, char* out, std::uint64_t size) {
  // zlib counts in 32 bits.
  constexpr std::uint64_t most_at_once = 1 << 30;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) refuse("zlib could not start");
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = reinterpret_cast<Bytef*>(out);
  for (int status = Z_OK; status == Z_OK && stream.total_out < size;) {
    stream.avail_in = static_cast<uInt>(std::min<std::uint64_t>(packed.size() - stream.total_in, most_at_once));
    stream.avail_out = static_cast<uInt>(std::min<std::uint64_t>(size - stream.total_out, most_at_once));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const std::uint64_t produced = stream.total_out;
  inflateEnd(&stream);
  if (produced != size) refuse("damaged: its compressed data ends after {} of {} bytes", produced, size);
}

class member_source : public source {
 public:
  member_source(source_ptr archive, directory_entry entry, bool verify)
      : source(archive->path(), entry.size), archive_(std::move(archive)), entry_(std::move(entry)), verify_(verify) {}

  held_bytes hold() const override {
    const std::lock_guard lock(mutex_);
    if (auto owner = inflated_.lock()) return {{static_cast<const char*>(owner.get()), size()}, owner};
    return within("member", entry_.name, [&] {
      held_bytes held = head(size());
      if (verify_ && crc32_z(0, reinterpret_cast<const Bytef*>(held.bytes.data()), size()) != entry_.checksum) {
        refuse("damaged: its checksum does not match");
      }
      verify_ = false;
      if (entry_.method == deflated) inflated_ = held.owner;
      return held;
    });
  }

  held_bytes head(std::uint64_t count) const override {
    held_bytes held = archive_->hold();
    held.bytes = held.bytes.substr(entry_.data_start, entry_.packed_size);
    if (entry_.method == stored) return held;
    const heap_bytes out(std::min(count, size()));
    inflate_into(held.bytes, out.data(), std::min(count, size()));
    return out.held();
  }

 private:
  source_ptr archive_;
  directory_entry entry_;
  mutable std::mutex mutex_;
  mutable bool verify_;
  mutable std::weak_ptr<const void> inflated_;
};

/// What the records at the end of an archive say.
struct archive_end {
  /// The start counts from the archive's origin.
  std::uint64_t directory_start = 0, directory_size = 0;
  /// Where these records lie in the bytes that were searched.
  std::uint64_t start = 0, size = 0;
};

archive_end find_end(std::string_view bytes) {
  const std::size_t tail = bytes.size() - std::min(bytes.size(), end_bytes + longest_comment);
  const std::size_t found = bytes.substr(tail).rfind(end_mark, bytes.size() - tail - end_bytes);
  if (found == std::string_view::npos) refuse("truncated: the zip directory at its end is missing");
  const std::uint64_t last = tail + found;
  archive_end end{.start = last};
  cursor in(bytes, "the zip directory", last + 12);
  end.directory_size = in.read<std::uint32_t>();
  end.directory_start = in.read<std::uint32_t>();
  const std::uint64_t comment_bytes = in.read<std::uint16_t>();
  if (last >= locator64_bytes && bytes.substr(last - locator64_bytes).starts_with(locator64_mark)) {
    // The locator's offset holds only in an archive that starts the file, so the usual place is tried first.
    const std::uint64_t locator = last - locator64_bytes;
    const bool is_adjacent = locator >= end64_bytes && bytes.substr(locator - end64_bytes).starts_with(end64_mark);
    end.start =
        is_adjacent ? locator - end64_bytes : cursor(bytes, "the zip directory", locator + 8).read<std::uint64_t>();
    in = cursor(bytes, "the zip directory", end.start);
    if (end.start > locator || in.take(4) != end64_mark)
      refuse("damaged: the zip64 directory is not where the archive says");
    in.take(36);
    end.directory_size = in.read<std::uint64_t>();
    end.directory_start = in.read<std::uint64_t>();
  }
  end.size = last + end_bytes + comment_bytes - end.start;
  return end;
}

/// The position that an archive's offsets count from, as the directory just before its end shows. PyTorch counts from
/// the archive's start, and Python from the file's. That lies before bytes that were cut out of a file, and wraps
/// around.
std::uint64_t find_origin(std::string_view bytes, const archive_end& end) {
  if (end.directory_size > end.start) return 0;
  const std::uint64_t directory = end.start - end.directory_size;
  const bool is_there = end.directory_size == 0 || bytes.substr(directory).starts_with(entry_mark);
  return is_there ? directory - end.directory_start : 0;
}

void read_zip64_extra(std::string_view extras, std::initializer_list<std::uint64_t*> fields) {
  constexpr int zip64_id = 1;
  for (cursor in(extras, "an extra field"); in.remaining() >= 4;) {
    const int id = in.read<std::uint16_t>();
    cursor values(in.take(in.read<std::uint16_t>()), "a zip64 field");
    for (std::uint64_t* const field : fields) {
      if (id == zip64_id && *field == overflowed) *field = values.read<std::uint64_t>();
    }
  }
}

/// The local header's own sizes may be zero, but only it knows the length of its extras.
std::uint64_t find_data(std::string_view bytes, std::uint64_t local_start, std::uint64_t packed_size) {
  cursor in(bytes, "its data", local_start);
  if (!in.take(local_bytes - 4).starts_with(local_mark)) refuse("damaged: it is not where the directory says");
  const std::uint64_t name_bytes = in.read<std::uint16_t>(), extra_bytes = in.read<std::uint16_t>();
  in.take(name_bytes + extra_bytes);
  in.take(packed_size);
  return in.position() - packed_size;
}

void check_sizes(const directory_entry& entry) {
  if (entry.method != stored && entry.method != deflated) {
    refuse("compression method {} is not supported; expected none or deflate", entry.method);
  }
  if (entry.method == deflated && entry.size > limits::heap_bytes) {
    refuse("too large: it inflates to {} bytes, and the limit is {} GiB", entry.size, limits::heap_bytes >> 30);
  }
  if (entry.method == stored ? entry.size != entry.packed_size
                             : entry.size / limits::deflate_ratio > entry.packed_size) {
    refuse("damaged: {} bytes cannot hold the {} that it claims", entry.packed_size, entry.size);
  }
}

directory_entry read_entry(cursor& in, std::string_view bytes, std::uint64_t origin) {
  if (!in.take(8).starts_with(entry_mark)) refuse("damaged: the zip directory has an entry without its mark");
  directory_entry entry;
  const int flags = in.read<std::uint16_t>();
  entry.method = in.read<std::uint16_t>();
  in.take(4);
  entry.checksum = in.read<std::uint32_t>();
  entry.packed_size = in.read<std::uint32_t>();
  entry.size = in.read<std::uint32_t>();
  const std::uint64_t name_bytes = in.read<std::uint16_t>(), extra_bytes = in.read<std::uint16_t>(),
                      comment_bytes = in.read<std::uint16_t>();
  in.take(8);
  entry.local_start = in.read<std::uint32_t>();
  entry.name = in.take(name_bytes);
  within("member", entry.name, [&] {
    if ((flags & encrypted_flag) != 0) refuse("it is encrypted");
    read_zip64_extra(in.take(extra_bytes), {&entry.size, &entry.packed_size, &entry.local_start});
    entry.local_start += origin;
    check_sizes(entry);
    entry.data_start = find_data(bytes, entry.local_start, entry.packed_size);
  });
  in.take(comment_bytes);
  entry.has_descriptor = (flags & descriptor_flag) != 0;
  return entry;
}

cursor directory_of(std::string_view bytes, const archive_end& end, std::uint64_t origin) {
  return {cursor(bytes, "the zip directory", origin + end.directory_start).take(end.directory_size),
          "the zip directory"};
}

/// Where the last archive starts; 0 unless another comes before it.
std::uint64_t find_last_archive(std::string_view bytes) {
  const archive_end end = find_end(bytes);
  const std::uint64_t origin = find_origin(bytes, end);
  if (origin != 0) return origin <= end.start && is_zip(bytes.substr(origin)) ? origin : 0;
  cursor directory = directory_of(bytes, end, origin);
  const std::uint64_t start = directory.remaining() == 0 ? end.start : read_entry(directory, bytes, origin).local_start;
  return start >= end_bytes && bytes.substr(start - end_bytes).starts_with(end_mark) ? start : 0;
}

}  // namespace

bool is_zip(std::string_view bytes) { return bytes.starts_with(local_mark) || bytes.starts_with(end_mark); }

std::string_view first_member_name(std::string_view bytes) {
  if (bytes.size() < local_bytes || !bytes.starts_with(local_mark)) return {};
  return bytes.substr(local_bytes, cursor(bytes, "a member", local_bytes - 4).read<std::uint16_t>());
}

std::vector<source_ptr> split_archives(const source_ptr& file) {
  const held_bytes held = file->hold();
  if (!is_zip(held.bytes)) return {file};
  std::vector<source_ptr> archives;
  for (std::uint64_t end = file->size(); end > 0;) {
    const std::uint64_t start = find_last_archive(held.bytes.substr(0, end));
    archives.push_back(slice(file, start, end - start));
    end = start;
  }
  std::reverse(archives.begin(), archives.end());
  return archives;
}

zip_archive read_zip(const source_ptr& file, stored_checksums checksums) {
  const held_bytes held = file->hold();
  if (!is_zip(held.bytes)) refuse("damaged or truncated: it does not start as a zip archive does");
  const archive_end end = find_end(held.bytes);
  const std::uint64_t origin = find_origin(held.bytes, end);
  coverage read;
  read.add(origin + end.directory_start, end.directory_size);
  read.add(end.start, end.size);
  zip_archive archive;
  for (cursor in = directory_of(held.bytes, end, origin); in.remaining() > 0;) {
    const directory_entry entry = read_entry(in, held.bytes, origin);
    read.add(entry.local_start, entry.data_start - entry.local_start);
    read.add(entry.data_start, entry.packed_size + (entry.has_descriptor ? longest_descriptor : 0));
    if (entry.name.ends_with('/')) continue;
    const bool verify = checksums == stored_checksums::verify || entry.method == deflated;
    archive.members.push_back({entry.name, std::make_shared<member_source>(file, entry, verify)});
  }
  archive.unread_bytes = read.unread_bytes(file->size());
  return archive;
}

}  // namespace kernelscope::io
