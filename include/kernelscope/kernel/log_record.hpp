#pragma once

#include <cstdint>

#include "kernelscope/kernel/log_writer.hpp"
#include "kernelscope/kernel/tile.hpp"

// Writing records. It compiles for the host too, where it is tested.

namespace kernelscope::detail {

struct record_origin {
  std::uint64_t block;
  int warp;
  int thread;
  std::uint32_t launch;
};

// Both return the old value.
KS_HOST_DEVICE inline unsigned long long atomic_add(unsigned long long* counter, unsigned long long amount) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  // One addition for the lanes that arrive together keeps their records side by side, which the host sorts much faster.
  const unsigned active = __activemask();
  const unsigned peers =
      __match_any_sync(active, reinterpret_cast<std::uintptr_t>(counter)) & __match_any_sync(active, amount);
  unsigned lower_lanes = 0;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower_lanes));
  const int rank = __popc(peers & lower_lanes);
  const unsigned long long first = rank == 0 ? atomicAdd(counter, amount * __popc(peers)) : 0;
  return __shfl_sync(peers, first, __ffs(peers) - 1) + amount * rank;
#elif defined(__CUDA_ARCH__)
  return atomicAdd(counter, amount);
#else
  return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
#endif
}

KS_HOST_DEVICE inline unsigned long long atomic_set_if_zero(unsigned long long* word, unsigned long long value) {
#if defined(__CUDA_ARCH__)
  return atomicCAS(word, 0, value);
#else
  unsigned long long old = 0;
  __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return old;
#endif
}

/// Returns once this thread's stores are in host memory.
KS_HOST_DEVICE inline void reach_host() {
#if defined(__CUDA_ARCH__)
  __threadfence_system();
#else
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

/// Every thread that finds the flag unset writes the same bytes. If only one did, another could log and then trap
/// before that one had finished.
template <class Write>
KS_HOST_DEVICE void write_unless_written(volatile std::uint32_t& is_written, Write write) {
  if (is_written != 0) return;
  write();
  reach_host();
  is_written = 1;
}

KS_HOST_DEVICE inline void write_format(log_format& stored, const char* text, const value_layout* layouts, int count) {
  stored.argument_count = count;
  for (int i = 0; i < count; ++i) stored.arguments[i] = layouts[i];
  // Whole words, as each store crosses the bus. The memory starts as zeros, which end the text.
  for (std::uint64_t* word = stored.text; *text != '\0'; ++word) {
    std::uint64_t bytes = 0;
    for (int i = 0; i < 8 && *text != '\0'; ++i) bytes |= std::uint64_t{static_cast<unsigned char>(*text++)} << 8 * i;
    *word = bytes;
  }
}

/// The slot that holds this format, or -1 if others have taken all.
KS_HOST_DEVICE inline int format_slot(log_memory memory, std::uint64_t hash, const char* text,
                                      const value_layout* layouts, int count) {
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (int probe = 0; probe < log_format_slots; ++probe) {
    const auto slot = static_cast<int>(((hash >> 32) + probe) % log_format_slots);
    unsigned long long* const owner = &memory.counters->format_hashes[slot];
    unsigned long long found = *static_cast<volatile unsigned long long*>(owner);
    if (found == 0) found = atomic_set_if_zero(owner, hash);
    if (found != 0 && found != hash) continue;
    write_unless_written(memory.counters->format_is_written[slot],
                         [&] { write_format(memory.preamble->formats[slot], text, layouts, count); });
    return slot;
  }
  return -1;
}

KS_HOST_DEVICE constexpr std::uint64_t cells_for(std::uint64_t payload_bytes) {
  return ceil_div(sizeof(record_header) + payload_bytes, std::uint64_t{log_cell::capacity});
}

class record_stream {
 public:
  /// Counts the record as sent, and claims its cells if they are free.
  KS_HOST_DEVICE record_stream(log_memory memory, record_origin origin, int slot, std::uint64_t payload_bytes) {
    log_totals& totals = memory.counters->totals;
    atomic_add(&totals.sent_records, 1);
    const std::uint64_t count = cells_for(payload_bytes);
    // A record that could never fit claims nothing, and so leaves the room to others.
    const bool may_fit = slot >= 0 && count <= memory.cell_count;
    const std::uint64_t first = may_fit ? atomic_add(&totals.claimed_cells, count) : memory.cell_count;
    if (first + count > memory.cell_count) {
      write_unless_written(totals.has_dropped_is_written, [&] { memory.preamble->has_dropped = 1; });
      return;
    }
    next_ = memory.cells() + first;
    const record_header header{origin.block, origin.launch, static_cast<std::uint16_t>(origin.thread),
                               static_cast<std::uint16_t>(slot)};
    append(&header, sizeof header);
  }

  KS_HOST_DEVICE bool has_room() const { return next_ != nullptr; }

  KS_HOST_DEVICE void append(const void* source, int size) {
    for (int i = 0; i < size; ++i) {
      if (filled_ == log_cell::capacity) store_cell();
      const std::uint64_t byte = static_cast<const unsigned char*>(source)[i];
      (filled_ < 8 ? cell_.low : cell_.high) |= byte << 8 * (filled_ % 8);
      ++filled_;
    }
  }

  KS_HOST_DEVICE void finish() {
    store_cell();
    reach_host();
  }

 private:
  /// A `log_cell` as words, which stay in registers.
  struct __attribute__((aligned(16), may_alias)) cell_words {
    std::uint64_t low, high;
  };

  KS_HOST_DEVICE static constexpr cell_words blank(cell_tag tag) { return {0, static_cast<std::uint64_t>(tag) << 56}; }

  KS_HOST_DEVICE void store_cell() {
    *reinterpret_cast<cell_words*>(next_++) = cell_;
    cell_ = blank(cell_tag::further);
    filled_ = 0;
  }

  log_cell* next_ = nullptr;
  cell_words cell_ = blank(cell_tag::first);
  int filled_ = 0;
};

/// Not inlined, so that a log point adds few instructions to the kernel under study.
KS_HOST_DEVICE __attribute__((noinline)) inline void write_line(log_memory memory, record_origin origin,
                                                                std::uint64_t hash, const char* format,
                                                                const value_layout* layouts, int count,
                                                                const unsigned char* payload, int payload_bytes) {
  record_stream record(memory, origin, format_slot(memory, hash, format, layouts, count), payload_bytes);
  if (!record.has_room()) return;
  record.append(payload, payload_bytes);
  record.finish();
}

KS_HOST_DEVICE constexpr std::uint64_t tile_payload_bytes(std::int64_t count, value_layout element) {
  return stored_string_bytes + sizeof(tile_shape) + static_cast<std::uint64_t>(count) * stored_bytes(element);
}

KS_HOST_DEVICE __attribute__((noinline)) inline void write_tile(log_memory memory, record_origin origin,
                                                                const char* name, const tile& values) {
  const tile_shape& shape = values.shape;
  record_stream record(memory, origin, tile_slot, tile_payload_bytes(shape.count(), shape.element));
  if (!record.has_room()) return;
  unsigned char stored_name[stored_string_bytes];
  store_string(stored_name, name);
  record.append(stored_name, sizeof stored_name);
  record.append(&shape, sizeof shape);
  for (int row = 0; row < shape.rows; ++row) {
    for (int column = 0; column < shape.columns_in(row); ++column) {
      record.append(values.data + shape.offset(row, column), stored_bytes(shape.element));
    }
  }
  record.finish();
}

KS_HOST_DEVICE inline bool writes_for(const log_writer& log, record_origin origin) {
  return log.memory.counters != nullptr && log.filter.selects(origin.block, origin.warp, origin.thread);
}

template <format_problem Problem, std::uint64_t Hash, class... Arguments>
KS_HOST_DEVICE void log_line(const log_writer& log, record_origin origin, const char* format,
                             const Arguments&... arguments) {
  static_assert((is_printable<Arguments> && ...), "KS_LOG takes numbers, vectors, pointers and C strings");
  static_assert(Problem != format_problem::malformed,
                "KS_LOG: a field is {} or {:[0][width][.precision][d|x|b|f|e|g]}, and a brace is {{ or }}");
  static_assert(Problem != format_problem::argument_count, "KS_LOG: the fields and the arguments differ in number");
  static_assert(Problem != format_problem::wrong_type, "KS_LOG: a field does not suit the type of its argument");
  static_assert(Problem != format_problem::too_long, "KS_LOG takes at most 383 bytes of format and 30 arguments");
  if constexpr ((is_printable<Arguments> && ...)) {
    if (!writes_for(log, origin)) return;
    constexpr value_layout layouts[] = {layout_of<Arguments>()..., {}};
    constexpr int size = (0 + ... + stored_bytes(layout_of<Arguments>()));
    unsigned char payload[size + 1] = {};
    [[maybe_unused]] unsigned char* next = payload;
    ((next = store_value(next, arguments)), ...);
    write_line(log.memory, origin, Hash, format, layouts, sizeof...(Arguments), payload, size);
  }
}

}  // namespace kernelscope::detail

#define KS_DETAIL_FIRST(first, ...) first
#define KS_DETAIL_OF_FORMAT(function, ...)                         \
  ::kernelscope::detail::function(KS_DETAIL_FIRST(__VA_ARGS__, 0), \
                                  decltype(::kernelscope::detail::list_arguments(__VA_ARGS__)){})
#define KS_DETAIL_LOG(log, origin, ...)                                           \
  ::kernelscope::detail::log_line<KS_DETAIL_OF_FORMAT(check_format, __VA_ARGS__), \
                                  KS_DETAIL_OF_FORMAT(format_hash, __VA_ARGS__)>(log, origin, __VA_ARGS__)
