#include "backend/copied_runs.hpp"
#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"
#include "core/packing.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::gpu {
namespace {

constexpr int block_threads = 256;
constexpr std::int64_t most_blocks = 4096;

/// A unit is an element, or a byte of packed elements.
template <class Unit>
__global__ void gather_kernel(layout source, std::int64_t first, std::int64_t count, std::int64_t units, Unit* out) {
  const std::int64_t step = std::int64_t{gridDim.x} * block_threads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * block_threads + threadIdx.x; i < units; i += step) {
    out[i] = source.bits < 8 ? packed_byte(source, first, count, i) : static_cast<Unit>(source.code_at(first + i));
  }
}

template <class Unit>
void launch_gather(const layout& source, std::int64_t first, std::int64_t count, void* destination, stream on) {
  const std::int64_t units = source.bits < 8 ? (count * source.bits + 7) / 8 : count;
  const std::int64_t wanted = ceil_div(units, block_threads);
  const auto blocks = static_cast<unsigned>(wanted < most_blocks ? wanted : most_blocks);
  gather_kernel<<<blocks, block_threads, 0, native(on)>>>(source, first, count, units, static_cast<Unit*>(destination));
  check_launch("gathering elements");
}

__global__ void gather_runs_kernel(layout source, const std::int64_t* starts, std::int64_t length, std::int64_t first,
                                   std::int64_t count, int element_bytes, void* out) {
  const std::int64_t i = std::int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (i >= count) return;
  const std::uint64_t code = source.code_at(starts[(first + i) / length] + (first + i) % length);
  if (element_bytes == 8) {
    static_cast<std::uint64_t*>(out)[i] = code;
  } else if (element_bytes == 4) {
    static_cast<std::uint32_t*>(out)[i] = static_cast<std::uint32_t>(code);
  } else if (element_bytes == 2) {
    static_cast<std::uint16_t*>(out)[i] = static_cast<std::uint16_t>(code);
  } else {
    static_cast<std::uint8_t*>(out)[i * element_bytes] = static_cast<std::uint8_t>(code);
  }
}

}  // namespace

void gather_runs(const layout& source, const std::int64_t* starts, std::int64_t length, std::int64_t first,
                 std::int64_t count, int element_bytes, void* destination, stream on) {
  const auto blocks = static_cast<unsigned>(ceil_div(count, block_threads));
  gather_runs_kernel<<<blocks, block_threads, 0, native(on)>>>(source, starts, length, first, count, element_bytes,
                                                               destination);
  check_launch("gathering runs of elements");
}

void gather(const layout& source, std::int64_t first, std::int64_t count, void* destination, stream on) {
  if (count == 0) return;
  if (source.is_contiguous() && source.bits >= 8) {
    copy(destination, source.data + first * (source.bits / 8), count * (source.bits / 8), on);
  } else if (source.bits == 64) {
    launch_gather<std::uint64_t>(source, first, count, destination, on);
  } else if (source.bits == 32) {
    launch_gather<std::uint32_t>(source, first, count, destination, on);
  } else if (source.bits == 16) {
    launch_gather<std::uint16_t>(source, first, count, destination, on);
  } else {
    launch_gather<std::uint8_t>(source, first, count, destination, on);
  }
}

}  // namespace kernelscope::gpu
