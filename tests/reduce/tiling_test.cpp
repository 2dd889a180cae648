#include "backend/tiling.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace ks = kernelscope;

TEST(tiling, covers_every_element_once_and_in_order) {
  std::mt19937 random(1);
  alignas(16) const char anywhere[32] = {};
  const int lengths[] = {1, 3, 16, 33, 64, 70, 515, 1100};
  for (int round = 0; round < 150; ++round) {
    const ks::dims shape{1 + random() % 3, lengths[random() % 6], lengths[random() % 8]};
    const ks::dims row_major{1 << 20, 1200, 1}, column_major{1 << 20, 1, 80};
    const ks::dtype type = round % 7 < 2 ? ks::dtype::f32 : ks::dtype::i8;
    const char* start = anywhere + round % 5 * ks::info(type).bits / 8;
    const ks::layout_pair tensors =
        ks::collapse(ks::view(start, type, shape, row_major),
                     ks::view(start, type, shape, round % 2 == 0 ? row_major : column_major));
    const ks::tile_shape best = ks::best_tile_shape(tensors);
    const ks::tiling plan = *ks::make_tiling(tensors, 16 << round % 3, 4 << random() % 3, best);
    std::vector<int> visits(tensors.first.size);
    for (std::uint32_t number = 0; number < plan.tiles; ++number) {
      const ks::tile_place at = plan.locate(number);
      for (std::int64_t i = 0, previous = -1; i < 64; ++i) {
        if ((at.inside >> i & 1) == 0) continue;
        const ks::distance element = plan.element(at, static_cast<int>(i));
        ASSERT_TRUE(element.flat > previous && element.first == tensors.first.offset_of(element.flat) &&
                    element.second == tensors.second.offset_of(element.flat));
        ++visits.at(previous = element.flat);
      }
    }
    ASSERT_EQ(visits, std::vector<int>(visits.size(), 1)) << ks::to_string(shape);
  }
}

TEST(tiling, declines_more_tiles_than_32_bits_can_number) {
  const char anywhere = 0;
  const ks::layout huge = ks::collapse(ks::view(&anywhere, {std::int64_t{1} << 36}));
  EXPECT_FALSE(ks::make_tiling({huge, huge}, 16, 16));
}

TEST(tiling, declines_steps_that_32_bits_cannot_hold) {
  const char anywhere = 0;
  const std::int64_t far = std::int64_t{1} << 31;
  for (const ks::dims& strides : {ks::dims{1, far}, ks::dims{2, far}}) {
    const ks::layout_pair tensors = ks::collapse(ks::view(&anywhere, {64, 2}), ks::view(&anywhere, {64, 2}, strides));
    EXPECT_FALSE(ks::make_tiling(tensors, 32, 16, ks::best_tile_shape(tensors)));
  }
}
