#pragma once

#include "kernelscope/kernel/log.cuh"
#include "kernelscope/kernel/print.hpp"
#include "kernelscope/kernel/tile.hpp"

// Tiles go to a log, or with no set-up to printf. The `block_` forms hold barriers: every thread of the block calls
// them.

namespace kernelscope {
namespace detail {

/// Held while a tile goes to printf, so that the rows of two tiles never alternate.
__device__ inline unsigned* printf_lock() {
  static __attribute__((device)) unsigned lock = 0;
  return &lock;
}

__device__ inline bool try_lock_printf() {
  const bool locked = atomicCAS(printf_lock(), 0U, 1U) == 0;
  __threadfence();
  return locked;
}

__device__ inline void unlock_printf() {
  __threadfence();
  atomicExch(printf_lock(), 0U);
}

}  // namespace detail

/// The calling thread prints the tile, with no barrier.
__device__ __attribute__((noinline)) inline void print_tile(const char* name, const tile& values) {
  // Where a warp's lanes run in step, a lane that waited in a loop of its own would hold up the lock's owner.
  for (bool done = false; !done;) {
    done = detail::try_lock_printf();
    if (!done) continue;
    detail::printf_sink sink;
    detail::put_origin(sink, flat_block_id(), flat_thread_id());
    detail::put(sink, name);
    detail::put_tile(sink, values.shape, values.data, false);
    sink.flush();
    detail::unlock_printf();
  }
}

/// The calling thread logs the tile as one record, which is kept or dropped whole.
__device__ inline void print_tile(const log_writer& log, const char* name, const tile& values) {
  if (detail::writes_for(log, detail::this_thread()))
    detail::write_tile(log.memory, detail::this_thread(), name, values);
}

/// Prints the tile once, after all threads' earlier writes and before their later ones.
__device__ inline void block_print_tile(const char* name, const tile& values) {
  __syncthreads();
  if (flat_thread_id() == 0) print_tile(name, values);
  __syncthreads();
}

/// Of the log's filter, only the blocks count.
__device__ inline void block_print_tile(const log_writer& log, const char* name, const tile& values) {
  __syncthreads();
  if (flat_thread_id() == 0 && log.memory.counters != nullptr && log.filter.selects_block(flat_block_id())) {
    detail::write_tile(log.memory, detail::this_thread(), name, values);
  }
  __syncthreads();
}

/// Prints what each selected thread holds, such as an array of accumulators, as one aligned row a thread, in order.
template <class T>
__device__ void block_print_registers(const char* name, const T& value, const thread_filter& filter = {}) {
  static_assert(detail::is_printable<T>, "block_print_registers takes a number, a vector or an array of them");
  if (!filter.selects_block(flat_block_id())) return;
  // The lock is held across barriers, so no thread of this block may still be waiting for it.
  __syncthreads();
  if (flat_thread_id() == 0) {
    while (!detail::try_lock_printf()) continue;
    print("[block ", flat_block_id(), "] ", name, ": by thread\n");
  }
  for (int thread = 0; thread < threads_per_block(); ++thread) {
    __syncthreads();
    if (thread != flat_thread_id() || !is_selected(filter)) continue;
    detail::printf_sink sink;
    detail::put_count(sink, thread, 2 + detail::digit_count(threads_per_block() - 1));
    detail::put(sink, ':');
    detail::put_argument(sink, value, true);
    detail::put(sink, '\n');
    sink.flush();
  }
  __syncthreads();
  if (flat_thread_id() == 0) detail::unlock_printf();
}

}  // namespace kernelscope
