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

/// A tile's groups lie in one row, unless the second tensor is transposed against the first. Then they lie in
/// neighbouring rows, and make a patch of which both tensors give several elements to a load.
enum class tile_shape : std::uint8_t { row, patch };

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
  /// A tile's number is read as digits: its lane, its segment of the row, then the outer axes. For patches, the cross
  /// axis comes before the segment.
  struct digit {
    divider<std::uint32_t> radix;
    distance step;
  };

  struct digit_range {
    std::uint32_t first = 0, count = ~0U;

    KS_HOST_DEVICE bool contains(std::uint32_t value) const { return value - first < count; }
  };

  std::uint32_t tiles = 0;
  /// Tiles below this number are whole, contiguous and aligned for 16-byte loads, and `plain_start` finds them.
  std::uint32_t plain_tiles = 0;
  int tile_length = 0;
  int group_bits = 0;
  int lane_bits = 0;
  /// Rows are taken to start this many elements early, where that aligns their groups.
  int lead = 0;
  /// For patches, the length of the axis along which the second tensor is contiguous. Otherwise 0.
  std::int64_t cross_length = 0;
  /// A bit at the start of each group.
  std::uint64_t group_starts = 0;
  /// Segments of a row before this one reach no further than its end. This one has `last_length` elements.
  std::uint32_t last_segment = 0;
  int last_length = 0;
  /// A tile whose digits 0 and 1 lie in these has `all_positions` inside the tensor.
  digit_range whole[2];
  std::uint64_t all_positions = 0;
  distance origin, element_step, group_step, lane_step;
  int digit_count = 0;
  /// Digits 0 and 1 always exist.
  digit digits[max_rank];

  KS_HOST_DEVICE tile_place locate(std::uint32_t number) const {
    const std::uint32_t lane = number & ((1U << lane_bits) - 1);
    const auto [rest, inner] = digits[0].radix.divmod(number >> lane_bits);
    auto outer = digits[1].radix.divmod(rest);
    tile_place result{origin, all_positions};
    if (!whole[0].contains(inner) || !whole[1].contains(outer.remainder)) {
      result.inside = cross_length != 0 ? inside_patch(lane, outer.remainder, inner) : inside_row(lane, inner);
    }
    result.start.add(lane_step, lane);
    result.start.add(digits[0].step, inner);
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
  KS_HOST_DEVICE std::uint64_t inside_row(std::uint32_t lane, std::uint32_t segment) const {
    const std::uint64_t inside = detail::low_bits(segment < last_segment ? tile_length : count_at_row_end(lane));
    return segment == 0 && lane == 0 ? inside & ~detail::low_bits(lead) : inside;
  }

  KS_HOST_DEVICE std::uint64_t inside_patch(std::uint32_t lane, std::uint32_t segment, std::uint32_t across) const {
    const std::uint64_t of_group = inside_row(lane, segment) & detail::low_bits(1 << group_bits);
    const std::int64_t left = (cross_length << group_bits) - std::int64_t{across} * tile_length;
    return of_group * group_starts & detail::low_bits(left < tile_length ? static_cast<int>(left) : tile_length);
  }

  KS_HOST_DEVICE int count_at_row_end(std::uint32_t lane) const {
    const int left = last_length - static_cast<int>(lane << group_bits);
    if (left <= 0) return 0;
    const int whole_groups = left >> (group_bits + lane_bits);
    const int beyond = left - (whole_groups << (group_bits + lane_bits));
    return (whole_groups << group_bits) + (beyond < 1 << group_bits ? beyond : 1 << group_bits);
  }
};

tile_shape best_tile_shape(const layout_pair& tensors);

/// Both lengths are powers of two, up to 64. There is no tiling if it would have 2^31 tiles or more, if its groups
/// or elements would lie that many elements apart, or if an element is not aligned to its size. Only `best_tile_shape`
/// may ask for patches.
std::optional<tiling> make_tiling(const layout_pair& tensors, int tile_length, int group_length,
                                  tile_shape shape = tile_shape::row);

}  // namespace kernelscope
