#pragma once

#include <cstdint>

#include "backend/ring/job.hpp"

// How a block of a trace kernel gets space in the ring. `Block` supplies the threads and the atomics, so that host
// tests run the kernels' code too:
//
//   index(), count()        the block's place in the grid
//   thread(), threads       the thread's place in the block
//   share(value)            thread 0's value, for all
//   sum(value), merge(d)    over all threads, for thread 0
//   write(target, line)     thread 0's line to its target, unless that is null, in one packet
//   flush()                 puts the block's stores before thread 0's later ones, as the host sees them
//   add(), load(), store()  atomically
//   pause()

namespace kernelscope::ring {

/// What a point needs of the `control`. It is read before any branch, so that the loads are in flight together.
struct gate {
  bool is_open;
  std::int64_t step;
  mailbox* memory;
  std::uint64_t capacity, key, released;
};

template <class Block>
KS_HOST_DEVICE gate read_gate(control& state, const job& work) {
  const std::uint64_t enabled = Block::load(state.enabled), released = Block::load(state.released);
  const std::int64_t direct_steps = state.direct_steps, first_step = state.first_step, last_step = state.last_step;
  const std::int64_t step = (work.in_graph ? direct_steps : work.direct_steps) + state.replayed_steps - 1;
  // Outside a graph the host chooses, and it expects an answer from every point that it enqueued.
  const bool chosen = !work.in_graph || (first_step <= step && step <= last_step);
  return {enabled != 0 && chosen, step, state.memory, state.capacity, state.key, released};
}

/// Waits until the host has released a claimed space, and returns its address; null if the host has stopped.
template <class Block>
KS_HOST_DEVICE unsigned char* await_space(control& state, const gate& entry, std::uint64_t position,
                                          std::uint64_t bytes) {
  for (std::uint64_t released = entry.released; __builtin_expect(position + bytes > released + entry.capacity, 0);) {
    if (Block::load(entry.memory->stopped) != 0) {
      Block::store(state.enabled, 0);
      return nullptr;
    }
    Block::pause();
    released = Block::load(entry.memory->released);
    Block::store(state.released, released);
  }
  return record_at(entry.memory, entry.capacity, position);
}

}  // namespace kernelscope::ring
