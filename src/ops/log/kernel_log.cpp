#include "kernelscope/kernel_log.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "backend/gpu.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/kernel/log_record.hpp"
#include "ops/log/records.hpp"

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
  detail::log_totals totals{};
  std::string fault;
  bool capturing = false;
  try {
    const gpu::device_scope scope(device_);
    capturing = gpu::is_capturing(on);
    if (!capturing) {
      const detail::log_totals zeros{};
      gpu::synchronize(on);
      gpu::copy(&totals, &memory_.counters->totals, sizeof totals, on);
      gpu::copy(&memory_.counters->totals, &zeros, sizeof zeros, on);
      gpu::synchronize(on);
    }
  } catch (const error& thrown) {
    fault = thrown.what();
  }
  if (capturing) fail("kernel_log::read", "the stream is being captured; read after launching the graph");

  const std::uint64_t used =
      fault.empty() ? std::min<std::uint64_t>(totals.claimed_cells, memory_.cell_count) : memory_.cell_count;
  log_contents contents = logging::format_records(memory_, used);
  contents.dropped =
      fault.empty() ? totals.sent_records - contents.kept : contents.dropped + memory_.preamble->has_dropped;
  contents.fault = fault;
  std::memset(memory_.cells(), 0, used * sizeof(log_cell));
  memory_.preamble->has_dropped = 0;
  return contents;
}

void kernel_log::print(stream on, std::FILE* file) {
  if (file == nullptr) fail("kernel_log::print", "the file is null");
  log_contents contents = read(on);
  const std::string& text = contents.text += notes(contents);
  if (std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0) {
    fail("kernel_log::print", "writing {} bytes failed: {}", text.size(), std::strerror(errno));
  }
}

}  // namespace kernelscope
