#pragma once

#include <cstdint>

#include "kernelscope/codec.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::sweep {

/// Cuts `height` lines of `width` elements into bands, and each band into cells. The lines are a pair's rows, unless it
/// has only one. A cell's peak is the first of its worst elements. It is found as the largest key, so the order in
/// which elements come does not matter.
struct peak_grid {
  std::int64_t bands = 1, cells_across = 1, height = 1, width = 1;

  /// Below a key's 31 bits of badness is the distance from the start of the band, counted down from `last_place`.
  static constexpr int place_bits = 33;
  static constexpr std::uint64_t last_place = (std::uint64_t{1} << place_bits) - 1;

  /// The positions are flat indices.
  struct cell {
    std::int64_t index, band_start, band_end, end_in_line;

    /// Never zero, which stands for a cell without elements.
    KS_HOST_DEVICE std::uint64_t key_of(float badness, std::int64_t flat) const {
      const std::uint64_t bits = detail::bit_cast<std::uint32_t>(badness);
      return bits << place_bits | (last_place - static_cast<std::uint64_t>(flat - band_start));
    }
  };

  std::int64_t cell_count() const { return bands * cells_across; }
  KS_HOST_DEVICE std::int64_t start_of(std::int64_t band) const { return ceil_div(band * height, bands) * width; }

  KS_HOST_DEVICE cell cell_at(std::int64_t flat) const {
    const std::int64_t line = flat / width, band = line * bands / height;
    const std::int64_t across = (flat - line * width) * cells_across / width;
    const std::int64_t end_in_line = line * width + ceil_div((across + 1) * width, cells_across);
    return {band * cells_across + across, start_of(band), start_of(band + 1), end_in_line};
  }

  static float badness_in(std::uint64_t key) {
    return detail::bit_cast<float>(static_cast<std::uint32_t>(key >> place_bits));
  }
  std::int64_t flat_in(std::uint64_t key, std::int64_t cell_index) const {
    return start_of(cell_index / cells_across) + static_cast<std::int64_t>(last_place - (key & last_place));
  }
};

}  // namespace kernelscope::sweep
