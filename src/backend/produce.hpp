#pragma once

#include <variant>

#include "backend/recipes/conversion.hpp"
#include "backend/recipes/dequantization.hpp"
#include "backend/recipes/filling.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

/// How to work out each element of a result: `code(dtype, flat index)`, the same function on host and device. Each
/// recipe is one kernel for all dtypes. Only conversion has faster ones beside it.
using recipe = std::variant<recipes::conversion, recipes::split_sum, recipes::page_walk, recipes::constant,
                            recipes::uniform, recipes::normal, recipes::block_product, recipes::int4_product>;

namespace cpu {
void produce(const layout& destination, const recipe& elements);
}

namespace gpu {
/// Enqueues the work on the current device.
void produce(const layout& destination, const recipe& elements, stream on);
}  // namespace gpu

}  // namespace kernelscope
