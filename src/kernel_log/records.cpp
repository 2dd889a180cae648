#include "kernel_log/records.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <span>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "backend/cpu/parallel.hpp"
#include "kernel_log/line_format.hpp"
#include "kernelscope/kernel/log_record.hpp"

namespace kernelscope::logging {
namespace {

using detail::cell_tag;
using detail::log_cell;
using detail::record_header;

/// About a millisecond of formatting.
constexpr std::uint64_t records_per_task = 8192;

/// Complete records of one block that lie side by side. A warp's do, so there are far fewer runs to sort than records.
struct run {
  std::uint32_t launch_order;
  std::uint64_t block;
  std::uint64_t first_cell;
  std::uint64_t records;

  auto owner() const { return std::tie(launch_order, block); }
};

class record_reader {
 public:
  record_reader(const detail::log_memory& memory, std::uint64_t cell_count)
      : memory_(memory), cell_count_(cell_count), formats_(detail::log_format_slots) {}

  /// The first cell after those that continue this one.
  std::uint64_t end_of(std::uint64_t first) const {
    std::uint64_t end = first + 1;
    while (end < cell_count_ && memory_.cells()[end].tag == cell_tag::further) ++end;
    return end;
  }

  record_header header(std::uint64_t first) const {
    record_header value;
    std::memcpy(&value, &memory_.cells()[first], sizeof value);
    // Its last byte is in the second cell, as the first has its tag there.
    reinterpret_cast<unsigned char*>(&value)[log_cell::capacity] = memory_.cells()[first + 1].bytes[0];
    return value;
  }

  /// More cells than needed are the remains of a following record whose first cell never arrived.
  bool is_complete(std::uint64_t first, std::uint64_t cells) {
    if (cells < detail::cells_for(0)) return false;
    const int slot = header(first).slot;
    if (slot == detail::tile_slot)
      return cells >= detail::cells_for(tile_start) && cells >= detail::cells_for(tile_bytes(first));
    if (slot >= detail::log_format_slots) return false;
    if (!formats_[slot]) formats_[slot].emplace(memory_.preamble->formats[slot]);
    return cells >= detail::cells_for(formats_[slot]->payload_bytes());
  }

  /// For a record that `is_complete` has passed. `payload` is scratch space.
  void append(std::string& text, std::uint64_t first, std::vector<unsigned char>& payload) const {
    const record_header origin = header(first);
    char digits[20];
    text.append("[block ").append(digits, std::to_chars(digits, std::end(digits), origin.block).ptr - digits);
    text.append(" thread ").append(digits, std::to_chars(digits, std::end(digits), origin.thread).ptr - digits);
    text.append("] ");
    const line_format* const format = origin.slot == detail::tile_slot ? nullptr : &*formats_[origin.slot];
    payload.resize(format != nullptr ? format->payload_bytes() : tile_bytes(first));
    copy(payload.data(), first, sizeof origin, payload.size());
    if (format != nullptr) return format->append(text, payload.data());
    text += stored_text(payload.data());
    detail::put_tile(text, shape(first), payload.data() + tile_start, true);
  }

 private:
  static constexpr std::uint64_t tile_start = detail::tile_payload_bytes(0, {});

  void copy(void* destination, std::uint64_t first, std::size_t offset, std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      const std::size_t cell = (offset + done) / log_cell::capacity, inside = (offset + done) % log_cell::capacity;
      const std::size_t part = std::min(size - done, log_cell::capacity - inside);
      std::memcpy(static_cast<char*>(destination) + done, memory_.cells()[first + cell].bytes + inside, part);
      done += part;
    }
  }

  detail::tile_shape shape(std::uint64_t first) const {
    detail::tile_shape value;
    copy(&value, first, sizeof(record_header) + detail::stored_string_bytes, sizeof value);
    return value;
  }

  std::uint64_t tile_bytes(std::uint64_t first) const {
    const detail::tile_shape stored = shape(first);
    return detail::tile_payload_bytes(stored.count(), stored.element);
  }

  detail::log_memory memory_;
  std::uint64_t cell_count_;
  std::vector<std::optional<line_format>> formats_;
};

/// Whole blocks' runs. A thread claims its cells in program order, so the cell keeps its lines in that order.
std::string format_runs(const record_reader& reader, std::span<const run> runs, std::string text) {
  text.clear();
  std::vector<std::pair<int, std::uint64_t>> threads_and_cells;
  std::vector<unsigned char> payload;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (std::uint64_t record = 0, cell = runs[i].first_cell; record < runs[i].records; ++record) {
      threads_and_cells.emplace_back(reader.header(cell).thread, cell);
      cell = reader.end_of(cell);
    }
    if (i + 1 < runs.size() && runs[i + 1].owner() == runs[i].owner()) continue;
    std::sort(threads_and_cells.begin(), threads_and_cells.end());
    for (const auto& [thread, cell] : threads_and_cells) reader.append(text, cell, payload);
    threads_and_cells.clear();
  }
  return text;
}

/// Cuts sorted runs into tasks, only between blocks.
std::vector<std::span<const run>> split(std::span<const run> runs) {
  std::vector<std::span<const run>> tasks;
  std::uint64_t records = 0;
  for (std::size_t first = 0, i = 0; i < runs.size(); ++i) {
    records += runs[i].records;
    if (i + 1 < runs.size() && (records < records_per_task || runs[i + 1].owner() == runs[i].owner())) continue;
    tasks.push_back(runs.subspan(first, i + 1 - first));
    first = i + 1;
    records = 0;
  }
  return tasks;
}

}  // namespace

record_counts format_records(const detail::log_memory& memory, std::uint64_t cell_count,
                             const std::function<void(std::string_view)>& write) {
  record_reader reader(memory, cell_count);
  record_counts counts;
  std::vector<run> runs;
  // Launch ids wrap, and a graph's are fixed when it is built. So launches go in the order of their first records.
  std::unordered_map<std::uint32_t, std::uint32_t> launch_orders;
  record_header previous{};
  for (std::uint64_t cell = 0, end = 0, previous_end = UINT64_MAX; cell < cell_count; cell = end) {
    end = reader.end_of(cell);
    if (memory.cells()[cell].tag != cell_tag::first) continue;
    if (!reader.is_complete(cell, end - cell)) {
      ++counts.cut_short;
      continue;
    }
    const record_header header = reader.header(cell);
    if (cell != previous_end || header.block != previous.block || header.launch != previous.launch) {
      const std::uint32_t order = launch_orders.try_emplace(header.launch, launch_orders.size()).first->second;
      runs.push_back({order, header.block, cell, 0});
    }
    ++runs.back().records;
    ++counts.complete;
    previous = header;
    previous_end = end;
  }
  std::sort(runs.begin(), runs.end(), [](const run& a, const run& b) { return a.owner() < b.owner(); });

  // In waves that reuse their strings, as fresh memory for the whole text would cost more than formatting it. Each wave
  // is written while the next is formatted.
  const std::vector<std::span<const run>> tasks = split(runs);
  std::vector<std::string> texts(cpu::thread_count()), finished(texts.size());
  for (std::size_t first = 0, waiting = 0; first < tasks.size() || waiting > 0; first += waiting) {
    const std::size_t count = std::min(texts.size(), tasks.size() - first);
    cpu::parallel_for(static_cast<std::int64_t>(count) + (waiting > 0 ? 1 : 0), [&](std::size_t task) {
      if (waiting > 0 && task == 0) {
        for (std::size_t i = 0; i < waiting; ++i) write(finished[i]);
      } else {
        const std::size_t i = waiting > 0 ? task - 1 : task;
        texts[i] = format_runs(reader, tasks[first + i], std::move(texts[i]));
      }
    });
    texts.swap(finished);
    waiting = count;
  }
  return counts;
}

}  // namespace kernelscope::logging
