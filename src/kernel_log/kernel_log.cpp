#include "kernelscope/kernel_log.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "backend/gpu.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "kernel_log/records.hpp"
#include "kernelscope/kernel/log_record.hpp"

namespace kernelscope {
namespace {

using detail::log_cell;

constexpr std::size_t least_bytes = detail::cells_for(0) * sizeof(log_cell);
/// Far more than can be pinned, and far from overflow.
constexpr std::size_t most_bytes = std::size_t{1} << 40;

void release(const detail::log_memory& memory) {
  if (memory.counters != nullptr) gpu::release(gpu::memory_kind::device, memory.counters);
  if (memory.preamble != nullptr) gpu::release(gpu::memory_kind::pinned, memory.preamble);
}

std::string notes(const log_contents& contents) {
  std::string text;
  if (contents.dropped > 0) {
    const auto dropped = counted(static_cast<std::int64_t>(contents.dropped), "record");
    text += formatted("kernel_log: kept {} and dropped {}{}. Use a larger log or a filter.\n", contents.kept,
                      contents.fault.empty() ? "" : "at least ", dropped);
  }
  if (!contents.fault.empty()) text += formatted("kernel_log: the GPU stopped with an error: {}\n", contents.fault);
  return text;
}

/// Tells a fault, after which every call fails, from a mistake such as a bad stream.
bool still_works(int device) {
  try {
    const device_guard scope(device);
    gpu::release(gpu::memory_kind::device, gpu::allocate(gpu::memory_kind::device, 1));
    return true;
  } catch (const error&) {
    return false;
  }
}

/// Everything but the text, which goes to `write`.
log_contents drain(const detail::log_memory& memory, int device, stream on,
                   const std::function<void(std::string_view)>& write) {
  log_contents contents;
  detail::log_totals totals{};
  bool capturing = false;
  try {
    const device_guard scope(device);
    capturing = gpu::is_capturing(on);
    if (!capturing) {
      gpu::synchronize(on);
      gpu::copy(&totals, &memory.counters->totals, sizeof totals, on);
      gpu::synchronize(on);
    }
  } catch (const error& thrown) {
    if (still_works(device)) throw;
    contents.fault = thrown.what();
  }
  if (capturing) fail("kernel_log", "the stream is being captured; read the log after launching the graph");

  const bool has_totals = contents.fault.empty();
  const std::uint64_t used =
      has_totals ? std::min<std::uint64_t>(totals.claimed_cells, memory.cell_count) : memory.cell_count;
  // If this throws, as for a full disk, the records stay for another try.
  const logging::record_counts counts = logging::format_records(memory, used, write);
  contents.kept = counts.complete;
  contents.dropped =
      has_totals ? totals.sent_records - counts.complete : counts.cut_short + memory.preamble->has_dropped;

  std::memset(memory.cells(), 0, used * sizeof(log_cell));
  memory.preamble->has_dropped = 0;
  if (has_totals) {
    const device_guard scope(device);
    totals = {};
    gpu::copy(&memory.counters->totals, &totals, sizeof totals, on);
    gpu::synchronize(on);
  }
  return contents;
}

}  // namespace

std::string to_string(const log_contents& contents) { return contents.text + notes(contents); }

kernel_log::kernel_log(std::size_t bytes) {
  if (bytes < least_bytes || bytes > most_bytes) {
    fail("kernel_log", "the size is {} bytes; expected {} to {}", bytes, least_bytes, most_bytes);
  }
  if (const std::string reason = gpu::unavailable_reason(); !reason.empty()) fail("kernel_log", "{}", reason);
  device_ = gpu::current_device();
  memory_.cell_count = bytes / sizeof(log_cell);
  try {
    const std::size_t pinned_bytes = sizeof(detail::log_preamble) + bytes;
    void* const zeros = std::memset(gpu::allocate(gpu::memory_kind::pinned, pinned_bytes), 0, pinned_bytes);
    memory_.preamble = static_cast<detail::log_preamble*>(zeros);
    memory_.counters =
        static_cast<detail::log_counters*>(gpu::allocate(gpu::memory_kind::device, sizeof(detail::log_counters)));
    static_assert(sizeof(detail::log_counters) <= sizeof(detail::log_preamble));
    gpu::copy(memory_.counters, zeros, sizeof(detail::log_counters), {});
    gpu::synchronize({});
  } catch (...) {
    release(memory_);
    throw;
  }
}

kernel_log::~kernel_log() { release(memory_); }

log_contents kernel_log::read(stream on) {
  std::string text;
  log_contents contents = drain(memory_, device_, on, [&](std::string_view piece) { text += piece; });
  contents.text = std::move(text);
  return contents;
}

void kernel_log::print(stream on, std::FILE* file) {
  if (file == nullptr) fail("kernel_log::print", "the file is null");
  const auto write = [&](std::string_view piece) {
    if (std::fwrite(piece.data(), 1, piece.size(), file) != piece.size() || std::fflush(file) != 0) {
      fail("kernel_log::print", "writing failed: {}", std::strerror(errno));
    }
  };
  write(notes(drain(memory_, device_, on, write)));
}

}  // namespace kernelscope
