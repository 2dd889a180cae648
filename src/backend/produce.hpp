#pragma once

#include <variant>

#include "backend/elementwise_ops/conversion.hpp"
#include "backend/elementwise_ops/dequantization.hpp"
#include "backend/elementwise_ops/filling.hpp"
#include "backend/elementwise_ops/perturbation.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

/// How to work out each element of a result: `code(dtype, flat index)`, the same function on host and device. Each
/// operation is one kernel for all dtypes. Only conversion has faster ones beside it.
using elementwise_op =
    std::variant<elementwise_ops::conversion, elementwise_ops::split_sum, elementwise_ops::page_walk,
                 elementwise_ops::constant, elementwise_ops::uniform, elementwise_ops::normal,
                 elementwise_ops::block_product, elementwise_ops::int4_product, elementwise_ops::adjustment,
                 elementwise_ops::added_move, elementwise_ops::noise_sample>;

namespace cpu {
void produce(const layout& destination, const elementwise_op& elements);
}

namespace gpu {
/// Enqueues the work on the current device.
void produce(const layout& destination, const elementwise_op& elements, stream on);
}  // namespace gpu

}  // namespace kernelscope
