#include "kernelscope/dequantize.hpp"

#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"
#include "tensor/indices.hpp"
#include "tensor/writer.hpp"

namespace kernelscope {
namespace {

using elementwise_ops::values_per_word;

constexpr const char* operation = "dequantize";

void expect_shape(const char* role, const tensor_view& tensor, const dims& shape, const std::string& reason) {
  if (tensor.shape() != shape) {
    fail(operation, "{} is {}; expected {} {}", role, to_string(tensor.shape()), to_string(shape), reason);
  }
}

/// Checkpoints often keep e8m0 and fp8 scales as bytes, which would be misread as whole numbers.
void expect_float_scales(const tensor_view& scales) {
  if (!is_floating(scales.type())) {
    fail(operation, "scales is {}; expected a float dtype: view raw bytes as e8m0 or e4m3fn", info(scales.type()).name);
  }
}

void expect_words(const char* role, const tensor_view& words) {
  if (words.type() != dtype::i32 && words.type() != dtype::u32) {
    fail(operation, "{} is {}; expected i32 or u32", role, info(words.type()).name);
  }
}

void check_tiles(const tensor_view& scales, const dims& blocks) {
  if (blocks.size() != 2) fail(operation, "values has rank {}; expected a matrix for tiled scales", blocks.size());
  const std::int64_t rows = ceil_div(blocks[0], elementwise_ops::tile_rows) * elementwise_ops::tile_rows;
  const std::int64_t columns = ceil_div(blocks[1], elementwise_ops::tile_columns) * elementwise_ops::tile_columns;
  if (scales.size() != rows * columns || !scales.is_contiguous()) {
    fail(operation, "scales is {} with strides {}; expected {} contiguous ones: {} blocks, padded to {} x {}",
         to_string(scales.shape()), to_string(scales.strides()), rows * columns, to_string(blocks), rows, columns);
  }
}

struct int4_shapes {
  dims qweight, qzeros, scales;
};

int4_shapes shapes_of(int4_packing packing, std::int64_t n, std::int64_t k, std::int64_t group_size) {
  const bool packs_inputs = packing != int4_packing::awq_gemm, packs_outputs = packing != int4_packing::awq_gemv;
  if ((packs_inputs && k % values_per_word != 0) || (packs_outputs && n % values_per_word != 0)) {
    fail(operation, "the destination is [{}, {}]; expected multiples of 8 along the axes that are packed", n, k);
  }
  const std::int64_t groups = ceil_div(k, group_size);
  if (packing == int4_packing::awq_gemv) {
    const std::int64_t width = awq_zeros_width(k, group_size);
    return {{n, k / values_per_word}, {n, width}, {n, width * values_per_word}};
  }
  const dims qweight = packs_inputs ? dims{k / values_per_word, n} : dims{k, n / values_per_word};
  return {qweight, {groups, n / values_per_word}, {groups, n}};
}

}  // namespace

void dequantize(const block_scaled& source, const tensor_view& destination, stream on) {
  const dims& shape = source.values.shape();
  expect_shape("the destination", destination, shape, "as the values are");
  expect_float_scales(source.scales);
  elementwise_ops::block_product product{};
  product.rank = shape.size();
  product.tiled = source.layout == scale_layout::tiled;
  product.global_scale = source.global_scale;
  const int unblocked = shape.size() - source.block.size();
  dims blocks;
  for (int axis = 0; axis < shape.size() && unblocked >= 0; ++axis) {
    product.shape[axis] = shape[axis];
    product.block[axis] = axis < unblocked ? 1 : source.block[axis - unblocked];
    if (product.block[axis] < 1) break;
    blocks.push_back(product.blocks[axis] = ceil_div(shape[axis], product.block[axis]));
  }
  if (unblocked < 0 || blocks.size() != shape.size()) {
    fail(operation, "block is {}; expected lengths of 1 or more for the last axes of {}", to_string(source.block),
         to_string(shape));
  }
  if (product.tiled) {
    check_tiles(source.scales, blocks);
  } else {
    expect_shape("scales", source.scales, blocks,
                 formatted("for {} in blocks of {}", to_string(shape), to_string(source.block)));
  }
  if (source.zero_points.size() > 0) {
    expect_shape("zero_points", source.zero_points, source.scales.shape(), "as the scales are");
  }
  writer out(operation, destination, {source.values, source.scales, source.zero_points}, on);
  product.values = collapse(out.reach_elementwise(source.values));
  product.scales = collapse(out.reach(source.scales));
  product.zero_points = collapse(out.reach(source.zero_points));
  out.write(product);
}

void dequantize(const int4_weights& source, const tensor_view& destination, stream on) {
  if (destination.rank() != 2 || destination.size() == 0) {
    fail(operation, "the destination is {}; expected [outputs, inputs]", to_string(destination.shape()));
  }
  const std::int64_t n = destination.shape()[0], k = destination.shape()[1];
  const std::int64_t group_size = source.group_size == -1 ? k : source.group_size;
  if (group_size < 1) fail(operation, "group_size is {}; expected 1 or more, or -1", source.group_size);
  const int4_shapes shapes = shapes_of(source.packing, n, k, group_size);
  const std::string reason = formatted("for {} outputs and {} inputs in groups of {}", n, k, group_size);
  expect_shape("qweight", source.qweight, shapes.qweight, reason);
  expect_shape("qzeros", source.qzeros, shapes.qzeros, reason);
  expect_shape("scales", source.scales, shapes.scales, reason);
  expect_words("qweight", source.qweight);
  expect_words("qzeros", source.qzeros);
  expect_float_scales(source.scales);
  if (source.g_idx.size() > 0) {
    expect_shape("g_idx", source.g_idx, {k}, reason);
    check_indices(operation, "g_idx", source.g_idx, ceil_div(k, group_size), on);
  }
  writer out(operation, destination, {source.qweight, source.qzeros, source.scales, source.g_idx}, on);
  out.write(elementwise_ops::int4_product{source.packing, collapse(out.reach(source.qweight)),
                                          collapse(out.reach(source.qzeros)), collapse(out.reach(source.scales)),
                                          collapse(out.reach(source.g_idx)), n, k, group_size});
}

std::int64_t awq_zeros_width(std::int64_t inputs, std::int64_t group_size) {
  if ((group_size < 128 && group_size != 64 && group_size != 32) || inputs < 0 || inputs % group_size != 0) {
    fail("awq_zeros_width", "{} inputs in groups of {}; expected whole groups of 32, of 64, or of 128 or more", inputs,
         group_size);
  }
  const std::int64_t multiple = group_size >= 128 ? 1 : 128 / group_size;
  return ceil_div(ceil_div(inputs / group_size, values_per_word), multiple) * multiple;
}

}  // namespace kernelscope
