#include "backend/tiling.hpp"

#include <bit>

namespace kernelscope {
namespace {

/// A block of 256 threads then reads squares of 64 by 64 elements, for tiles of 16.
constexpr int cross_lane_bits = 6;
/// A shorter axis would leave too many lanes idle.
constexpr std::int64_t shortest_cross_axis = 32;
constexpr std::int64_t tile_limit = std::int64_t{1} << 31;

std::int64_t groups_of(std::int64_t length, std::int64_t group) { return (length + group - 1) / group; }

distance times(const distance& step, std::int64_t count) {
  distance result;
  result.add(step, count);
  return result;
}

bool is_plain(const layout& tensor) {
  return tensor.is_contiguous() && reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0;
}

int cross_axis(const layout& second) {
  if (second.strides[second.rank - 1] == 1) return -1;
  for (int axis = 0; axis < second.rank - 1; ++axis) {
    if (second.strides[axis] == 1 && second.shape[axis] >= shortest_cross_axis) return axis;
  }
  return -1;
}

}  // namespace

std::optional<tiling> make_tiling(const layout_pair& tensors, int tile_length, int group_length) {
  const auto& [first, second] = tensors;
  const int row = first.rank - 1, cross = cross_axis(second);
  distance steps[max_rank];
  for (std::int64_t axis = row, flat = 1; axis >= 0; flat *= first.shape[axis--]) {
    steps[axis] = {first.strides[axis], second.strides[axis], flat};
  }

  tiling plan;
  plan.tile_length = tile_length;
  plan.group_bits = std::countr_zero(static_cast<unsigned>(group_length));
  plan.row_length = first.shape[row];
  plan.element_step = steps[row];
  std::int64_t row_lanes = 1;
  if (cross >= 0) {
    plan.cross_length = first.shape[cross];
    plan.lane_bits = cross_lane_bits;
    plan.lane_step = steps[cross];
  } else {
    while (plan.lane_bits < row_lane_bits && (tile_length << plan.lane_bits) < plan.row_length) ++plan.lane_bits;
    row_lanes <<= plan.lane_bits;
    plan.lane_step = times(steps[row], group_length);
  }
  plan.group_step = times(steps[row], row_lanes * group_length);

  std::int64_t tiles = std::int64_t{1} << plan.lane_bits;
  const auto add_digit = [&](int axis, std::int64_t elements_per_step) {
    const std::int64_t radix = groups_of(first.shape[axis], elements_per_step);
    plan.digits[plan.digit_count++] = {static_cast<std::uint32_t>(radix), times(steps[axis], elements_per_step)};
    tiles = radix >= tile_limit || tiles >= tile_limit ? tile_limit : tiles * radix;
  };
  add_digit(row, row_lanes * tile_length);
  if (cross >= 0) add_digit(cross, std::int64_t{1} << cross_lane_bits);
  for (int axis = row - 1; axis >= 0; --axis) {
    if (axis != cross) add_digit(axis, 1);
  }
  if (tiles >= tile_limit) return std::nullopt;
  plan.tiles = static_cast<std::uint32_t>(tiles);
  if (is_plain(first) && is_plain(second)) {
    plan.plain_tiles = static_cast<std::uint32_t>(first.size / (tile_length << row_lane_bits) << row_lane_bits);
  }
  return plan;
}

}  // namespace kernelscope
