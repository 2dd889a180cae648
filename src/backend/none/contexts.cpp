#include "backend/contexts.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

int enter_device(int) { absent(); }
void leave_device(int) noexcept {}
bool is_of_primary_context(stream) { absent(); }
void wait_if_pageable_is_shared(stream) {}
std::uint64_t allocation_id(const void*) { return 0; }
void when_graph_is_gone(stream, const std::function<void()>&) { absent(); }

}  // namespace kernelscope::gpu
