#pragma once

#include <cstdint>
#include <optional>

#include "core/layout.hpp"
#include "kernelscope/kernel/divider.hpp"

// How the GPU's reductions share out one tensor, or two of one shape. A tile is what one thread loads at once: a few
// groups of consecutive elements along the innermost axis. Neighbouring threads, the lanes, take neighbouring groups.

namespace kernelscope {

/// A distance in elements: through the first tensor's memory, the second's, and the flat index.
struct distance {
  std::int64_t first = 0, second = 0, flat = 0;

  KS_HOST_DEVICE void add(const distance& step, std::int64_t times) {
    first += step.first * times;
    second += step.second * times;
    flat += step.flat * times;
  }
};

struct tile_place {
  distance start;
  /// A bit for each position that lies inside the tensor.
  std::uint64_t inside = 0;
};

/// The lanes along a long row, as a power of two. A warp's groups then fill whole cache lines.
inline constexpr int row_lane_bits = 5;

/// Where a plain tile starts. Its groups lie `group_length << row_lane_bits` apart.
KS_HOST_DEVICE inline std::int64_t plain_start(std::uint32_t number, int tile_length, int group_length) {
  const std::uint32_t lane = number & ((1U << row_lane_bits) - 1);
  return std::int64_t{number - lane} * tile_length + lane * group_length;
}

struct tiling {
  /// A tile's number is read as digits: its lane, its segment of the row, then the outer axes.
  struct digit {
    divider<std::uint32_t> radix;
    distance step;
  };

  std::uint32_t tiles = 0;
  /// Tiles below this number are whole, contiguous and aligned for 16-byte loads, and `plain_start` finds them.
  std::uint32_t plain_tiles = 0;
  int tile_length = 0;
  int group_bits = 0;
  int lane_bits = 0;
  /// Rows are taken to start this many elements early, where that aligns their groups.
  int lead = 0;
  /// Lanes follow the row, unless the second tensor is transposed against the first. Then they follow the axis along
  /// which the second is contiguous, which has this length and is digit 1, so that both are read in whole sectors.
  std::int64_t cross_length = 0;
  /// Segments of a row before this one reach no further than its end. This one has `last_length` elements.
  std::uint32_t last_segment = 0;
  int last_length = 0;
  distance origin, element_step, group_step, lane_step;
  int digit_count = 0;
  /// Digits 0 and 1 always exist.
  digit digits[max_rank];

  KS_HOST_DEVICE tile_place locate(std::uint32_t number) const {
    const std::uint32_t lane = number & ((1U << lane_bits) - 1);
    const auto [row, segment] = digits[0].radix.divmod(number >> lane_bits);
    auto outer = digits[1].radix.divmod(row);
    tile_place result{origin, detail::low_bits(segment < last_segment ? tile_length : count_at_row_end(lane))};
    if (segment == 0 && (lane == 0 || cross_length > 0)) result.inside &= ~detail::low_bits(lead);
    if (cross_length > 0 && (std::int64_t{outer.remainder} << lane_bits) + lane >= cross_length) result.inside = 0;
    result.start.add(lane_step, lane);
    result.start.add(digits[0].step, segment);
    result.start.add(digits[1].step, outer.remainder);
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
    for (int i = 2; i < digit_count; ++i) {
      outer = digits[i].radix.divmod(outer.quotient);
      result.start.add(digits[i].step, outer.remainder);
    }
    return result;
  }

  KS_HOST_DEVICE distance element(const tile_place& of, int position) const {
    distance result = of.start;
    result.add(group_step, position >> group_bits);
    result.add(element_step, position & ((1 << group_bits) - 1));
    return result;
  }

 private:
  KS_HOST_DEVICE int count_at_row_end(std::uint32_t lane) const {
    if (cross_length > 0) return last_length;
    const int left = last_length - static_cast<int>(lane << group_bits);
    if (left <= 0) return 0;
    const int whole_groups = left >> (group_bits + lane_bits);
    const int beyond = left - (whole_groups << (group_bits + lane_bits));
    return (whole_groups << group_bits) + (beyond < 1 << group_bits ? beyond : 1 << group_bits);
  }
};

/// Both lengths are powers of two, up to 64. There is no tiling if it would have 2^31 tiles or more, if its groups
/// would lie that many elements apart, or if an element is not aligned to its size.
std::optional<tiling> make_tiling(const layout_pair& tensors, int tile_length, int group_length);

}  // namespace kernelscope
