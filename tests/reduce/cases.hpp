#pragma once

#include <cstring>
#include <random>

#include "core/poison.hpp"
#include "reduce/oracle.hpp"

// One body for every place that tensors can be in. The including file defines the fixture REDUCE_FIXTURE, with
// `place(sample)`, which gives the sample's view in that place, and `precision`, which sums must reach there.

namespace {

using ks::dtype;

constexpr dtype tiled_types[] = {dtype::f32, dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e5m2};

std::function<double(std::int64_t)> normal(unsigned seed, double mean = 0, double deviation = 1) {
  return [random = std::mt19937(seed), draw = std::normal_distribution<>(mean, deviation)](std::int64_t) mutable {
    return draw(random);
  };
}

/// The same logical values, stored with gaps and with the axes in a random order.
sample scrambled(dtype type, const ks::dims& shape, std::mt19937& random,
                 const std::function<double(std::int64_t)>& values) {
  std::vector<int> order(shape.size());
  for (int axis = 0; axis < shape.size(); ++axis) order[axis] = axis;
  if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
  ks::dims stored, begins, steps, back = shape;
  for (int i = 0; i < shape.size(); ++i) {
    begins.push_back(random() % 3 == 0 ? random() % 17 : 0);
    steps.push_back(random() % 8 == 0 ? 2 : 1);
    stored.push_back(begins[i] + shape[order[i]] * steps[i]);
    back[order[i]] = i;
  }
  sample result = sample_of(type, stored, values);
  for (int i = 0; i < shape.size(); ++i) result.view = result.view.slice(i, begins[i], stored[i], steps[i]);
  result.view = result.view.permute(back);
  return result;
}

TEST_F(REDUCE_FIXTURE, summarizes_random_bits_of_every_dtype) {
  std::mt19937_64 random(1);
  for (const dtype type : ks::all_dtypes) {
    for (const int size : {1, 33, 2500}) {
      SCOPED_TRACE(testing::Message() << ks::info(type).name << " " << size);
      const sample x = make_sample(type, {size}, [&](std::int64_t) { return random(); });
      check_summary(ks::summarize(place(x)), x.view, precision);
    }
  }
}

TEST_F(REDUCE_FIXTURE, summarizes_ordinary_values_with_masks_and_zeros) {
  for (const dtype type : tiled_types) {
    SCOPED_TRACE(ks::info(type).name);
    const sample x = sample_of(type, {70001}, [draw = normal(2)](std::int64_t i) {
      return i % 9973 == 5 ? -INFINITY : i / 4096 == 3 || i % 7 == 0 ? 0 : draw(i);
    });
    check_summary(ks::summarize(place(x)), x.view, precision);
  }
}

TEST_F(REDUCE_FIXTURE, keeps_the_spread_when_the_mean_dwarfs_it) {
  const struct {
    dtype type;
    double mean, deviation;
  } cases[] = {{dtype::f64, 1e12, 1e-3}, {dtype::f32, 1e6, 0.1},  {dtype::f32, -1e-30, 1e-36},
               {dtype::f16, -1000, 0.3}, {dtype::bf16, 256, 0.4}, {dtype::f64, 1e200, 1e190},
               {dtype::f64, 0, 1e-200},  {dtype::f32, 0.1, 0},    {dtype::bf16, 1e-30, 1e-31},
               {dtype::f32, 1e30, 1e25}};
  for (const auto& [type, mean, deviation] : cases) {
    SCOPED_TRACE(testing::Message() << ks::info(type).name << " " << mean);
    const sample x =
        sample_of(type, {20000}, [&, mean = mean, deviation = deviation, draw = normal(3)](std::int64_t i) {
          return mean + deviation * draw(i);
        });
    check_summary(ks::summarize(place(x)), x.view, precision);
  }
  const sample huge = make_sample(dtype::i64, {1000}, [](std::int64_t i) { return INT64_MAX - i * i % 7; });
  check_summary(ks::summarize(place(huge)), huge.view, precision);
}

TEST_F(REDUCE_FIXTURE, handles_any_strides) {
  std::mt19937 random(4);
  const ks::dims shapes[] = {{}, {1100}, {70, 97}, {3, 1056}, {64, 2, 48}, {5, 3}, {2, 3, 2, 5, 4}};
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::e4m3fn, dtype::e2m3, dtype::i4, dtype::i32}) {
    for (int round = 0; round < 14; ++round) {
      const ks::dims& shape = shapes[round % 7];
      const sample x = scrambled(round < 7 ? type : dtype::f32, shape, random, normal(random(), 0, 2));
      const sample y = scrambled(type, shape, random, normal(random(), 0, 2));
      SCOPED_TRACE(ks::info(type).name + ks::to_string(shape) + ks::to_string(x.view.strides()) +
                   ks::to_string(y.view.strides()));
      check_summary(ks::summarize(place(y)), y.view, precision);
      check_comparison(ks::compare(place(x), place(y)), x.view, y.view, precision);
    }
  }
  sample mirrored = sample_of(dtype::bf16, {2000}, normal(5));
  mirrored.view = ks::view(mirrored.bytes->data() + 3998, dtype::bf16, {3, 2000}, {0, -1});
  check_summary(ks::summarize(place(mirrored)), mirrored.view, precision);
}

TEST_F(REDUCE_FIXTURE, compares_a_tensor_with_one_stored_transposed) {
  for (const dtype type : tiled_types) {
    for (const dtype reference : {type, dtype::f32}) {
      for (const auto& [rows, columns] : {std::pair{64, 96}, {36, 300}, {35, 5}}) {
        SCOPED_TRACE(testing::Message() << ks::info(reference).name << " " << ks::info(type).name << " " << rows);
        const sample x = sample_of(reference, {2, rows, columns}, normal(14));
        sample y = sample_of(type, {2, columns, rows}, normal(15));
        y.view = y.view.transpose(1, 2);
        check_comparison(ks::compare(place(x), place(y), ks::tolerance::within(0.25, 4)), x.view, y.view, precision);
      }
    }
  }
}

TEST_F(REDUCE_FIXTURE, compares_every_pair_of_dtypes) {
  for (const dtype first : ks::all_dtypes) {
    const sample x = sample_of(first, {150}, normal(6, 2, 3));
    const ks::tensor_view placed = place(x);
    for (const dtype second : ks::all_dtypes) {
      SCOPED_TRACE(testing::Message() << ks::info(first).name << " " << ks::info(second).name);
      const sample y =
          sample_of(second, {150}, [draw = normal(6, 2, 3)](std::int64_t i) { return draw(i) + (i % 50 == 9); });
      check_comparison(ks::compare(placed, place(y)), x.view, y.view, precision);
    }
  }
}

TEST_F(REDUCE_FIXTURE, compares_random_bits_and_extreme_scales) {
  std::mt19937_64 random(7);
  for (const dtype type : tiled_types) {
    const sample x = make_sample(type, {3000}, [&](std::int64_t) { return random(); });
    const sample y = make_sample(type, {3000}, [&](std::int64_t) { return random(); });
    check_comparison(ks::compare(place(x), place(y), ks::tolerance::within(0.5, 1)), x.view, y.view, precision);
  }
  for (const auto& [type, scale] : {std::pair{dtype::f32, 1e-41},
                                    {dtype::f32, 1e-20},
                                    {dtype::f32, 1e30},
                                    {dtype::bf16, 1e-30},
                                    {dtype::f64, 1e-200},
                                    {dtype::f64, 1e200}}) {
    SCOPED_TRACE(scale);
    const sample x = sample_of(type, {3000}, normal(8, 0, scale)),
                 y = sample_of(type, {3000}, normal(8, 0, scale * 1.1));
    const ks::comparison result = ks::compare(place(x), place(y));
    check_comparison(result, x.view, y.view, precision);
    EXPECT_FALSE(result.ok());
  }
}

/// Each pair lies alone among equal values, so that nothing else hides how it is ranked, summed or judged.
TEST_F(REDUCE_FIXTURE, compares_pairs_of_fp8_codes_near_and_far) {
  constexpr int length = 1024;
  // Equal terms all round the same way, so each f32 sum of 32 may be off by 32 * 2^-24, and a quotient by twice that.
  constexpr double worst_case = 4 * precision;
  std::mt19937 random(13);
  for (int round = 0; round < 240; ++round) {
    std::vector<unsigned> references(length, round % 3 == 0 ? 0 : random() % 127), runs = references;
    for (int planted = 0; planted < 1 + round % 4; ++planted) {
      const unsigned at = random() % length;
      references[at] = random() % 256;
      runs[at] = round % 2 == 0 ? random() % 256 : (references[at] + random() % 5 - 2) % 256;
    }
    const sample x = make_sample(dtype::e4m3fn, {length}, [&](std::int64_t i) { return references[i]; });
    const sample y = make_sample(dtype::e4m3fn, {length}, [&](std::int64_t i) { return runs[i]; });
    const ks::tolerance limits[] = {{},
                                    ks::tolerance::within(0, 0),
                                    ks::tolerance::within(0.125, 0),
                                    ks::tolerance::within(1e-4, 0.25),
                                    ks::tolerance::within(3, 500)};
    SCOPED_TRACE(round);
    check_comparison(ks::compare(place(x), place(y), limits[round % 5]), x.view, y.view, worst_case);
  }
  // The two errors, 448 - 2^-8 and 448 - 2^-9, are one in f16. And the run's squares vanish beside the reference's.
  const auto two = [](double first, double second, double rest) {
    return sample_of(dtype::e4m3fn, {4 * length}, [=](std::int64_t i) {
      return i == 5 ? first : i == 3000 ? second : rest;
    });
  };
  for (const auto& [x, y] :
       {std::pair{two(448, 448, 0), two(0x1p-8, 0x1p-9, 0)}, {two(3, 3, 3), two(0x1p-8, 0x1p-9, 0)}}) {
    check_comparison(ks::compare(place(x), place(y), ks::tolerance::within(3, 500)), x.view, y.view, precision);
  }
}

TEST_F(REDUCE_FIXTURE, compares_integers_of_any_size_and_sign_exactly) {
  std::mt19937_64 random(16);
  const std::pair<dtype, dtype> pairs[] = {
      {dtype::i8, dtype::i8},   {dtype::u8, dtype::i8},   {dtype::boolean, dtype::boolean}, {dtype::u8, dtype::boolean},
      {dtype::i16, dtype::u16}, {dtype::i32, dtype::i32}, {dtype::u32, dtype::i32},         {dtype::i64, dtype::i64},
      {dtype::u64, dtype::i64}, {dtype::i64, dtype::u32}, {dtype::i32, dtype::i64}};
  for (const auto& [reference, run] : pairs) {
    for (const std::uint64_t noise : {0ULL, 3ULL, ~0ULL}) {
      SCOPED_TRACE(testing::Message() << ks::info(reference).name << " " << ks::info(run).name << " " << noise);
      std::vector<std::uint64_t> codes(64 * 37);
      for (std::uint64_t& code : codes) code = random() >> random() % 2 * (random() % 64);
      const sample x = make_sample(reference, {64, 37}, [&](std::int64_t i) { return codes[i]; });
      const sample y = make_sample(run, {64, 37}, [&](std::int64_t i) { return codes[i] ^ (random() & noise); });
      for (const auto& limits : {ks::tolerance{}, ks::tolerance::within(0, 2), ks::tolerance::within(0.25, 1.5)}) {
        check_comparison(ks::compare(place(x), place(y), limits), x.view, y.view, precision);
      }
      sample turned = make_sample(run, {37, 64}, [&](std::int64_t i) { return codes[i % 64 * 37 + i / 64] ^ noise; });
      turned.view = turned.view.transpose(0, 1);
      check_comparison(ks::compare(place(x), place(turned)), x.view, turned.view, precision);
    }
  }
}

TEST_F(REDUCE_FIXTURE, measures_errors_where_the_reference_is_zero) {
  for (const dtype type : tiled_types) {
    for (const dtype reference : {type, dtype::f32}) {
      SCOPED_TRACE(testing::Message() << ks::info(reference).name << " " << ks::info(type).name);
      const sample x =
          sample_of(reference, {3000}, [draw = normal(17)](std::int64_t i) { return std::max(draw(i), 0.0); });
      const sample y = sample_of(type, {3000}, normal(17, 0, 4));
      check_comparison(ks::compare(place(x), place(y)), x.view, y.view, precision);
    }
  }
}

TEST_F(REDUCE_FIXTURE, pads_no_extreme_onto_a_ragged_row) {
  for (const dtype type : tiled_types) {
    for (const double mean : {-8.0, 0.0, 8.0}) {
      sample x = sample_of(type, {3, 1024}, normal(18, mean));
      x.view = x.view.slice(1, 1, 700);
      check_summary(ks::summarize(place(x)), x.view, precision);
    }
  }
}

TEST_F(REDUCE_FIXTURE, passes_rounding_and_fails_faults_by_default) {
  for (const dtype type : tiled_types) {
    for (const double scale : {0.5, 20.0}) {
      SCOPED_TRACE(testing::Message() << ks::info(type).name << " " << scale);
      const sample x = sample_of(dtype::f32, {9000}, normal(9, 0, scale));
      const auto verdict = [&](const std::function<double(double, std::int64_t)>& spoil) {
        const sample y =
            sample_of(type, {9000}, [&, draw = normal(9, 0, scale)](std::int64_t i) { return spoil(draw(i), i); });
        const ks::comparison result = ks::compare(place(x), place(y));
        check_comparison(result, x.view, y.view, precision);
        return result;
      };
      EXPECT_TRUE(verdict([](double v, std::int64_t) { return v; }).ok());
      EXPECT_FALSE(verdict([&](double v, std::int64_t) { return v * (ks::info(type).bits > 8 ? 1.02 : 1.3); }).ok());
      EXPECT_EQ(verdict([&](double v, std::int64_t i) { return i == 8999 ? v + 3 * scale : v; }).mismatch_count, 1);
      EXPECT_EQ(verdict([](double v, std::int64_t i) { return i == 77 ? NAN : v; }).nonfinite_count, 1);
    }
  }
}

TEST_F(REDUCE_FIXTURE, zeros_do_not_pass_against_tiny_values) {
  for (const dtype type : {dtype::f64, dtype::f32, dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e2m1}) {
    const sample zeros = sample_of(type, {500}, [](std::int64_t) { return 0; });
    for (const auto& [reference, scale] : {std::pair{dtype::f32, 1e-9}, {dtype::f32, 1e-42}, {dtype::f64, 1e-250}}) {
      EXPECT_FALSE(ks::compare(place(sample_of(reference, {500}, normal(10, 0, scale))), place(zeros)).ok());
    }
    EXPECT_TRUE(ks::compare(place(zeros), place(zeros)).ok());
  }
}

TEST_F(REDUCE_FIXTURE, a_mask_does_not_loosen_the_verdict) {
  for (const double mask : {-1e4, -1e9, -3e38, -HUGE_VAL}) {
    const auto scores = [&](double fault) {
      return sample_of(dtype::bf16, {64, 64}, [&, draw = normal(11)](std::int64_t i) {
        return i % 64 > i / 64 ? mask : draw(i) + (i == 640 ? fault : 0);
      });
    };
    EXPECT_TRUE(ks::compare(place(scores(0)), place(scores(0))).ok());
    EXPECT_EQ(ks::compare(place(scores(0)), place(scores(0.5))).first_mismatch.index, ks::dims(10, 0));
  }
}

TEST_F(REDUCE_FIXTURE, exact_means_equal_values) {
  const double values[] = {0.0, -0.0, NAN, INFINITY, 1.5};
  const sample x = sample_of(dtype::f32, {40}, [&](std::int64_t i) { return values[i % 5]; });
  const sample y = sample_of(dtype::bf16, {40}, [&](std::int64_t i) { return values[i % 5 < 2 ? 1 - i % 5 : i % 5]; });
  EXPECT_TRUE(ks::compare(place(x), place(y), ks::tolerance::exact()).ok());
  EXPECT_EQ(ks::compare(place(x), place(y)).nonfinite_count, 8);

  const sample odd = make_sample(dtype::i64, {1}, [](std::int64_t) { return (1ULL << 62) + 1; });
  const sample even = sample_of(dtype::f64, {1}, [](std::int64_t) { return 0x1p62; });
  EXPECT_EQ(ks::compare(place(even), place(odd), ks::tolerance::exact()).max_absolute.error, 1);
}

TEST_F(REDUCE_FIXTURE, rounds_the_test_on_request) {
  // In bf16, 0.0078 rounds up to the error, 2^-7.
  const sample x = sample_of(dtype::bf16, {64}, [](std::int64_t) { return 1; });
  const sample y = sample_of(dtype::bf16, {64}, [](std::int64_t) { return 1 + 0x1p-7; });
  ks::tolerance limits = ks::tolerance::within(0.0078, 0);
  EXPECT_EQ(ks::compare(place(x), place(y), limits).mismatch_count, 64);
  limits.arithmetic = dtype::bf16;
  EXPECT_EQ(ks::compare(place(x), place(y), limits).mismatch_count, 0);
}

TEST_F(REDUCE_FIXTURE, counts_poison_as_never_written) {
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::e4m3fn, dtype::i32, dtype::i8}) {
    const sample x = sample_of(type, {1000}, normal(12));
    const sample y = make_sample(type, {1000}, [&, draw = normal(12)](std::int64_t i) {
      return i >= 980 ? ks::poison_code(type) : ks::encode(type, draw(i));
    });
    const ks::comparison result = ks::compare(place(x), place(y));
    EXPECT_EQ(result.unwritten_count, 20) << ks::info(type).name;
    EXPECT_NE(ks::to_string(result).find("20 never written\n"), std::string::npos) << ks::to_string(result);
  }
}

}  // namespace
