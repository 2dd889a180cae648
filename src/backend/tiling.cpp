#include "backend/tiling.hpp"
#include "kernelscope/kernel/integer.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace kernelscope {
namespace {

/// A warp then reads whole cache lines of the first tensor. Twice as many lanes are faster only where the second
/// still gives each warp 32 bytes in a row.
constexpr int patch_lane_bits(int element_bits) { return element_bits >= 32 ? 4 : 3; }
/// A shorter axis gains too little.
constexpr std::int64_t shortest_cross_axis = 32;
/// In a shorter row, most warps would hold a partial tile and gain nothing from a lead.
constexpr std::int64_t shortest_led_row = 256;
constexpr int vector_bytes = 16;
constexpr std::int64_t tile_limit = std::int64_t{1} << 31;

distance times(const distance& step, std::int64_t count) {
  distance result;
  result.add(step, count);
  return result;
}

/// Whether an element, `back` before the first, would lie on a multiple of `bytes`.
bool is_aligned(const layout& tensor, int bytes, int back = 0) {
  return (reinterpret_cast<std::uintptr_t>(tensor.data) - back * tensor.bits / 8) % bytes == 0;
}

bool is_plain(const layout& tensor) { return tensor.is_contiguous() && is_aligned(tensor, vector_bytes); }

/// Aligns the rows of both tensors if it can, and otherwise those of the first.
int lead_for(const layout_pair& tensors, int group_length) {
  const auto& [first, second] = tensors;
  const bool aligned = is_aligned(first, vector_bytes) && is_aligned(second, vector_bytes);
  if (aligned || first.strides[first.rank - 1] != 1 || first.shape[first.rank - 1] < shortest_led_row) return 0;
  int chosen = 0;
  for (int lead = group_length - 1; lead >= 0; --lead) {
    if (!is_aligned(first, vector_bytes, lead)) continue;
    chosen = lead;
    if (is_aligned(second, vector_bytes, lead)) break;
  }
  return chosen;
}

int cross_axis(const layout& second) {
  if (second.strides[second.rank - 1] == 1) return -1;
  for (int axis = 0; axis < second.rank - 1; ++axis) {
    if (second.strides[axis] == 1 && second.shape[axis] >= shortest_cross_axis) return axis;
  }
  return -1;
}

}  // namespace

tile_shape best_tile_shape(const layout_pair& tensors) {
  return cross_axis(tensors.second) >= 0 ? tile_shape::patch : tile_shape::row;
}

std::optional<tiling> make_tiling(const layout_pair& tensors, int tile_length, int group_length, tile_shape shape) {
  const auto& [first, second] = tensors;
  if (!is_aligned(first, first.bits / 8) || !is_aligned(second, second.bits / 8)) return std::nullopt;
  const int row = first.rank - 1, cross = shape == tile_shape::patch ? cross_axis(second) : -1;
  distance steps[max_rank];
  for (std::int64_t axis = row, flat = 1; axis >= 0; flat *= first.shape[axis--]) {
    steps[axis] = {first.strides[axis], second.strides[axis], flat};
  }

  tiling plan;
  plan.tile_length = tile_length;
  plan.group_bits = std::countr_zero(static_cast<unsigned>(group_length));
  plan.lead = lead_for(tensors, group_length);
  plan.origin = times(steps[row], -plan.lead);
  const std::int64_t row_length = first.shape[row] + plan.lead;
  plan.element_step = steps[row];
  // The elements that a tile has of one row.
  const int width = cross >= 0 ? group_length : tile_length;
  const int most_lane_bits = cross >= 0 ? patch_lane_bits(second.bits) : row_lane_bits;
  while (plan.lane_bits < most_lane_bits && (width << plan.lane_bits) < row_length) ++plan.lane_bits;
  const std::int64_t segment_length = width << plan.lane_bits;
  plan.lane_step = times(steps[row], group_length);
  plan.group_step = cross >= 0 ? steps[cross] : times(steps[row], group_length << plan.lane_bits);
  plan.group_starts = detail::low_bits(tile_length) / detail::low_bits(group_length);
  if (cross >= 0) plan.cross_length = first.shape[cross];
  for (const distance& step : {plan.element_step, plan.group_step}) {
    if (std::max(std::abs(step.first), std::abs(step.second)) >= tile_limit) return std::nullopt;
  }

  std::int64_t tiles = std::int64_t{1} << plan.lane_bits;
  const auto add_digit = [&](int axis, std::int64_t elements_per_step) {
    const std::int64_t radix =
        std::min(ceil_div(axis == row ? row_length : first.shape[axis], elements_per_step), tile_limit);
    plan.digits[plan.digit_count++] = {divider<std::uint32_t>(radix), times(steps[axis], elements_per_step)};
    tiles = std::min(tiles * radix, tile_limit);
  };
  if (cross >= 0) add_digit(cross, tile_length / group_length);
  add_digit(row, segment_length);
  for (int axis = row - 1; axis >= 0; --axis) {
    if (axis != cross) add_digit(axis, 1);
  }
  if (tiles >= tile_limit) return std::nullopt;
  plan.last_segment = static_cast<std::uint32_t>((row_length - 1) / segment_length);
  plan.last_length = static_cast<int>(row_length - plan.last_segment * segment_length);
  const std::uint32_t led_segments = plan.lead > 0 ? 1 : 0;
  const auto full_segments = static_cast<std::uint32_t>(row_length / segment_length);
  plan.whole[cross >= 0 ? 1 : 0] = {led_segments, std::max(full_segments, led_segments) - led_segments};
  if (cross >= 0) plan.whole[0].count = static_cast<std::uint32_t>(plan.cross_length / (tile_length / group_length));
  plan.all_positions = detail::low_bits(tile_length);
  plan.tiles = static_cast<std::uint32_t>(tiles);
  if (is_plain(first) && is_plain(second) && plan.lead == 0) {
    plan.plain_tiles = static_cast<std::uint32_t>(first.size / (tile_length << row_lane_bits) << row_lane_bits);
  }
  return plan;
}

}  // namespace kernelscope
