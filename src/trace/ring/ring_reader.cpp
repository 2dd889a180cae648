#include "trace/ring/ring_reader.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "backend/ring/job.hpp"
#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::recording {
namespace {

/// A drain ends by waiting for its last writes, with threads idle. So while tensors go into files, it goes on past one
/// round of the ring for this long.
constexpr auto longest_drain = std::chrono::milliseconds(100);

std::uint64_t payload_checksum(const unsigned char* payload, std::uint32_t bytes, std::uint64_t key) {
  std::uint64_t sum = 0;
  for (std::uint32_t offset = 0; offset < bytes; offset += sizeof(ring::word)) {
    ring::word value;
    std::memcpy(&value, payload + offset, sizeof value);
    sum += ring::hash(value, key + offset / sizeof value);
  }
  return sum;
}

/// The device's stores are outside the C++ memory model; this keeps the loads on either side in order.
void order_loads() {
#if defined(__SANITIZE_THREAD__)
  std::atomic_signal_fence(std::memory_order_seq_cst);  // GCC refuses a thread fence under this sanitizer.
#else
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

}  // namespace

bool ring_reader::assembly::has(const ring::header& fields) const {
  const std::vector<bool>& parts = (fields.flags & ring::holds_digest) != 0 ? digests : chunks;
  return fields.part < parts.size() && parts[fields.part];
}

void ring_reader::expect_values(assembly& open, std::uint64_t chunk_bytes) {
  if (!open.chunks.empty()) return;
  const point& origin = *open.result.origin;
  open.chunks.resize(ceil_div(origin.bytes(), chunk_bytes));
  open.missing += open.chunks.size();
  if (store_ != nullptr) open.result.file = store_->create(origin.bytes(), origin.text_bytes());
  open.failed = !open.result.file && !open.result.allocate();
}

void ring_reader::take(assembly& open, const ring::line& head, const unsigned char* payload) {
  const ring::header& fields = head.fields;
  record& result = open.result;
  if ((fields.flags & ring::holds_digest) != 0) {
    if (open.digests.empty()) {
      open.digests.resize(fields.digests);
      open.missing += fields.digests;
      result.digest.emplace();
    }
    if (head.digest.keeps_values != 0) expect_values(open, ring::largest_payload);
    result.digest->merge(ring::unpack(head.digest));
    open.digests.at(fields.part) = true;
  } else {
    expect_values(open, fields.chunk_bytes);
    open.chunks.at(fields.part) = true;
    const std::uint64_t offset = fields.part * fields.chunk_bytes;
    if (result.file) {
      stripes_->add(position_, *result.file, {offset, payload, fields.bytes});
      stored_bytes_ += ring::record_bytes(fields.bytes);
    }
    if (result.values) std::memcpy(result.values.get() + offset, payload, fields.bytes);
  }
  --open.missing;
  open.position = position_;
}

void ring_reader::assemble(const ring::line& head, const unsigned char* payload) {
  const ring::header& fields = head.fields;
  const std::pair key(fields.point, fields.step);
  auto [open, end] = unfinished_.equal_range(key);
  while (open != end && open->second.has(fields)) ++open;
  if (open == end) {
    std::shared_ptr<const point> origin = points_.find(fields.point);
    if (!origin) return;  // An earlier trace gave up on it, and counted it as lost.
    open = unfinished_.emplace(key, assembly{fields.point, {std::move(origin), fields.step, fields.valid_rows}});
  }
  take(open->second, head, payload);
  if (open->second.missing > 0) return;
  finished_.push_back(std::move(open->second));
  unfinished_.erase(open);
}

std::uint64_t ring_reader::written_up_to() {
  return stripes_ ? stripes_->oldest_unwritten().value_or(position_) : position_;
}

void ring_reader::deliver_before(std::uint64_t position, const sink& deliver) {
  for (; !finished_.empty() && finished_.front().position < position; finished_.pop_front()) {
    assembly& whole = finished_.front();
    if (whole.result.file) whole.result.file->close();
    points_.settle(whole.point);
    if (whole.failed) {
      troubles_.lose(1, formatted("no memory for a copy of {}", whole.result.origin->name));
    } else {
      deliver(std::move(whole.result));
    }
  }
}

bool ring_reader::read_one() {
  const unsigned char* start = ring::record_at(&memory_, capacity_, position_);
  const unsigned char* payload = start + ring::alignment;
  ring::line head{};
  const ring::header& fields = head.fields;
  order_loads();
  std::memcpy(&head, start, sizeof head);
  order_loads();
  if (fields.seal != ring::seal_of(fields, key_, position_) || fields.bytes > ring::largest_payload) return false;
  if ((fields.flags & ring::holds_digest) != 0 && head.digest.seal != ring::seal_of(head.digest, key_, position_))
    return false;
  if ((fields.flags & ring::checksummed) != 0) {
    if (payload_checksum(payload, fields.bytes, key_) != fields.checksum) return false;
    order_loads();
  }
  assemble(head, payload);
  position_ += ring::record_bytes(fields.bytes);
  return true;
}

bool ring_reader::drain(const sink& deliver) {
  const std::uint64_t start = position_, stored_at_start = stored_bytes_;
  const auto deadline = std::chrono::steady_clock::now() + longest_drain;
  const auto may_read = [&] {
    const std::uint64_t read = position_ - start, in_memory = read - (stored_bytes_ - stored_at_start);
    return read < capacity_ || (in_memory < capacity_ && std::chrono::steady_clock::now() < deadline);
  };
  for (std::uint64_t released = start;;) {
    if (!may_read() || !read_one()) {
      if (released == position_) return position_ != start;
      stripes_->write_oldest();
    }
    released = written_up_to();
    deliver_before(released, deliver);
    std::atomic_ref(memory_.released).store(released, std::memory_order_release);
  }
}

void ring_reader::salvage(const sink& deliver) {
  // Nothing more is released, so no kernel that still runs can write over what is being read.
  for (const std::uint64_t end = position_ + capacity_; position_ < end;) {
    if (!read_one()) position_ += ring::alignment;
  }
  if (stripes_) stripes_->write_all();
  deliver_before(position_, deliver);
}

void ring_reader::abandon_unfinished() {
  for (const auto& [key, open] : unfinished_) {
    points_.settle(key.first);
    troubles_.lose(1, formatted("only a part of {} arrived from the GPU", open.result.origin->name));
  }
  unfinished_.clear();
}

void ring_reader::stop() { std::atomic_ref(memory_.stopped).store(1); }

std::int64_t ring_reader::replayed_steps() const {
  return static_cast<std::int64_t>(std::atomic_ref(memory_.replayed_steps).load());
}

}  // namespace kernelscope::recording
