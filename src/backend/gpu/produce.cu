#include "backend/elementwise_ops/store.hpp"
#include "backend/gpu/convert.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/pick.hpp"
#include "backend/produce.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::gpu {
namespace {

constexpr int block_threads = 256;
constexpr std::int64_t most_blocks = 1 << 16;

unsigned blocks_for(std::int64_t units) {
  const std::int64_t wanted = ceil_div(units, block_threads);
  return static_cast<unsigned>(wanted < most_blocks ? wanted : most_blocks);
}

template <class Op>
__global__ void __launch_bounds__(block_threads)
    produce_kernel(const layout destination, const Op elements, std::int64_t first, std::int64_t end) {
  const std::int64_t step = std::int64_t{gridDim.x} * block_threads;
  for (std::int64_t unit = first + std::int64_t{blockIdx.x} * block_threads + threadIdx.x; unit < end; unit += step) {
    elementwise_ops::store_unit(destination, elements, unit);
  }
}

__global__ void pick_kernel(const layout source, std::int64_t* slots, int count) {
  const int i = static_cast<int>(blockIdx.x * block_threads + threadIdx.x);
  if (i < count) slots[i] = static_cast<std::int64_t>(source.code_at_offset(slots[i]));
}

}  // namespace

void produce(const layout& destination, const elementwise_op& elements, stream on) {
  const auto* conversion = std::get_if<elementwise_ops::conversion>(&elements);
  const std::int64_t done = conversion != nullptr ? convert_vectors(destination, *conversion, on) : 0;
  const std::int64_t first = destination.bits < 8 ? done * destination.bits / 8 : done;
  const std::int64_t end = elementwise_ops::unit_count(destination);
  if (first == end) return;
  const auto launch = [&](const auto& each) {
    produce_kernel<<<blocks_for(end - first), block_threads, 0, native(on)>>>(destination, each, first, end);
  };
  std::visit(launch, elements);
  check_launch("writing a tensor");
}

void pick(const layout& source, std::int64_t* slots, int count, stream on) {
  pick_kernel<<<blocks_for(count), block_threads, 0, native(on)>>>(source, slots, count);
  check_launch("picking elements");
}

}  // namespace kernelscope::gpu
