#pragma once

#include <cstdint>

#include "backend/ring/job.hpp"

// How a block of a trace kernel gets space in the ring. `Block` supplies the threads and the atomics, so that host
// tests run the kernels' code too:
//
//   index(), count()        the block's place in the grid
//   thread(), threads       the thread's place in the block
//   first_worker            threads from this one on compute digests; any before it only claim
//   share(value)            thread 0's value, for all
//   any(flag)               whether any thread's flag is set
//   sum(value)              over all threads, for thread 0
//   merge(digest)           over the workers, for the first
//   flush()                 puts the block's stores before thread 0's later ones, as the host sees them
//   add(), load(), store()  atomically
//   pause()

namespace kernelscope::ring {

/// Space for one record. With no `record`, the point is off.
struct slot {
  unsigned char* record;
  std::uint64_t position, key;
  std::int64_t step;
};

/// For one thread of a block. It waits until the host has released the space, or has stopped.
template <class Block>
KS_HOST_DEVICE slot claim(control& state, const job& work, std::uint32_t payload) {
  // Everything is read before the first branch, so that the loads are in flight together.
  const std::uint64_t enabled = Block::load(state.enabled), capacity = state.capacity, key = state.key;
  std::uint64_t released = Block::load(state.released);
  mailbox* const memory = state.memory;
  const std::int64_t direct_steps = state.direct_steps, first_step = state.first_step, last_step = state.last_step;
  const std::int64_t step = (work.in_graph ? direct_steps : work.direct_steps) + state.replayed_steps - 1;
  // Outside a graph the host chooses, and it expects an answer from every point that it enqueued.
  const bool chosen = !work.in_graph || (first_step <= step && step <= last_step);
  if (enabled == 0 || !chosen) return {};

  const std::uint64_t position = Block::add(state.claimed, record_bytes(payload));
  while (__builtin_expect(position + record_bytes(payload) > released + capacity, 0)) {
    if (Block::load(memory->stopped) != 0) {
      Block::store(state.enabled, 0);
      return {};
    }
    Block::pause();
    released = Block::load(memory->released);
    Block::store(state.released, released);
  }
  return {record_at(memory, capacity, position), position, key, step};
}

KS_HOST_DEVICE inline void publish(const slot& space, header fields) {
  fields.seal = seal_of(fields, space.key, space.position);
  *reinterpret_cast<header*>(space.record) = fields;
}

}  // namespace kernelscope::ring
