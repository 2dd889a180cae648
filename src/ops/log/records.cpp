#include "ops/log/records.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "kernelscope/kernel/log_record.hpp"
#include "ops/log/line_format.hpp"

namespace kernelscope::logging {
namespace {

using detail::cell_tag;
using detail::log_cell;
using detail::record_header;

struct place {
  std::uint64_t block;
  std::uint32_t launch_order;
  std::uint32_t thread;
  std::uint64_t cell;
};

class record_reader {
 public:
  record_reader(const detail::log_memory& memory, std::uint64_t cell_count)
      : memory_(memory), cell_count_(cell_count), formats_(detail::log_format_slots) {}

  /// Loads the cells of the record that starts here, and returns the first cell after them.
  std::uint64_t load(std::uint64_t first) {
    const log_cell* const cells = memory_.cells();
    std::uint64_t end = first + 1;
    while (end < cell_count_ && cells[end].tag == cell_tag::further) ++end;
    loaded_cells_ = end - first;
    bytes_.resize(std::max(bytes_.size(), loaded_cells_ * log_cell::capacity));
    for (std::uint64_t i = 0; i < loaded_cells_; ++i) {
      std::memcpy(&bytes_[i * log_cell::capacity], cells[first + i].bytes, log_cell::capacity);
    }
    return end;
  }

  /// More cells than needed are the remains of a following record whose first cell never arrived.
  bool is_complete() {
    if (loaded_cells_ < detail::cells_for(0)) return false;
    const int slot = header().slot;
    if (slot != detail::tile_slot) {
      return slot < detail::log_format_slots && loaded_cells_ >= detail::cells_for(format(slot).payload_bytes());
    }
    return loaded_cells_ >= detail::cells_for(detail::tile_payload_bytes(0, {})) &&
           loaded_cells_ >= detail::cells_for(detail::tile_payload_bytes(shape().count(), shape().element));
  }

  record_header header() const { return read<record_header>(0); }

  void append_to(std::string& text) {
    const record_header origin = header();
    char digits[20];
    text.append("[block ").append(digits, std::to_chars(digits, std::end(digits), origin.block).ptr - digits);
    text.append(" thread ").append(digits, std::to_chars(digits, std::end(digits), origin.thread).ptr - digits);
    text.append("] ");
    const unsigned char* const payload = bytes_.data() + sizeof origin;
    if (origin.slot != detail::tile_slot) return format(origin.slot).append(text, payload);
    text += stored_text(payload);
    detail::put_tile(text, shape(), payload + detail::tile_payload_bytes(0, {}), true);
  }

 private:
  template <class T>
  T read(std::size_t offset) const {
    T value;
    std::memcpy(&value, &bytes_[offset], sizeof value);
    return value;
  }

  detail::tile_shape shape() const {
    return read<detail::tile_shape>(sizeof(record_header) + detail::stored_string_bytes);
  }

  const line_format& format(int slot) {
    if (!formats_[slot]) formats_[slot].emplace(memory_.preamble->formats[slot]);
    return *formats_[slot];
  }

  detail::log_memory memory_;
  std::uint64_t cell_count_;
  std::vector<std::optional<line_format>> formats_;
  std::vector<unsigned char> bytes_;
  std::size_t loaded_cells_ = 0;
};

}  // namespace

log_contents format_records(const detail::log_memory& memory, std::uint64_t cell_count) {
  log_contents contents;
  record_reader reader(memory, cell_count);
  std::vector<place> places;
  // Launch ids wrap, and those of a graph are fixed when it is built. So launches go in the order of their first
  // record.
  std::unordered_map<std::uint32_t, std::uint32_t> launch_orders;
  for (std::uint64_t cell = 0; cell < cell_count;) {
    if (memory.cells()[cell].tag != cell_tag::first) {
      ++cell;
      continue;
    }
    const std::uint64_t first = std::exchange(cell, reader.load(cell));
    if (!reader.is_complete()) {
      ++contents.dropped;
      continue;
    }
    const record_header header = reader.header();
    const std::uint32_t order = launch_orders.try_emplace(header.launch, launch_orders.size()).first->second;
    places.push_back({header.block, order, header.thread, first});
  }
  // A thread claims its cells in program order, so a stable sort keeps its lines in that order.
  std::stable_sort(places.begin(), places.end(), [](const place& a, const place& b) {
    return std::tie(a.launch_order, a.block, a.thread) < std::tie(b.launch_order, b.block, b.thread);
  });
  contents.kept = places.size();
  // Room for typical lines, which spares most of the copying. Pages that stay unused are never touched.
  contents.text.reserve(places.size() * 96);
  for (const place& each : places) {
    reader.load(each.cell);
    reader.append_to(contents.text);
  }
  return contents;
}

}  // namespace kernelscope::logging
