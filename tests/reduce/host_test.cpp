#include <cstdlib>

#include "reduce/oracle.hpp"
#include "support/expect_error.hpp"

class host_reduce : public testing::Test {
 protected:
  static constexpr double precision = 1e-12;

  ks::tensor_view place(const sample& tensor) {
    kept_.push_back(tensor);
    return tensor.view;
  }

 private:
  std::vector<sample> kept_;
};

#define REDUCE_FIXTURE host_reduce
#include "reduce/cases.hpp"

TEST(reduce, gives_the_same_bits_with_any_number_of_threads) {
  const sample x = sample_of(dtype::f32, {5000}, normal(1)), y = sample_of(dtype::bf16, {5000}, normal(1));
  const auto repeated = [](const sample& s) { return ks::view(s.view.data(), s.view.type(), {400, 4000}, {1, 1}); };
  std::vector<std::vector<double>> results;
  for (const char* threads : {"1", "2", "7"}) {
    setenv("KERNELSCOPE_THREADS", threads, 1);
    const ks::summary s = ks::summarize(repeated(x));
    const ks::comparison c = ks::compare(repeated(x), repeated(y));
    results.push_back({s.mean, s.stddev, s.sum, s.sum_of_squares, c.mse, c.cosine});
  }
  setenv("KERNELSCOPE_THREADS", "many", 1);
  EXPECT_ERROR(ks::summarize(repeated(x)), "KERNELSCOPE_THREADS: \"many\"");
  unsetenv("KERNELSCOPE_THREADS");
  EXPECT_EQ(results[0], results[1]);
  EXPECT_EQ(results[0], results[2]);
}

TEST(reduce, is_accurate_past_four_billion_elements_unsanitized) {
  // Each row holds 2^23 + 0, 1, ..., 4095.
  const sample row = sample_of(dtype::f32, {4096}, [](std::int64_t i) { return 0x1p23 + static_cast<double>(i); });
  const std::int64_t rows = (1 << 20) + 3;
  const ks::summary s = ks::summarize(ks::view(row.view.data(), dtype::f32, {rows, 4096}, {0, 1}));
  EXPECT_EQ(s.finite_count, rows * 4096);
  EXPECT_DOUBLE_EQ(s.mean, 0x1p23 + 2047.5);
  EXPECT_NEAR(s.stddev, std::sqrt((4096.0 * 4096 - 1) / 12), 1e-9);
}

TEST(reduce, nothing_does_not_pass) {
  EXPECT_FALSE(ks::compare(ks::tensor_view(), ks::tensor_view()).ok());
  EXPECT_EQ(ks::to_string(ks::summarize(ks::tensor_view())), "[0] f32  no elements");
}

TEST(reduce, refuses_bad_arguments) {
  const float values[6] = {};
  EXPECT_ERROR(ks::compare(ks::view(values, {2, 3}), ks::view(values, {3, 2})), "shape [2, 3] and the run [3, 2]");
  EXPECT_ERROR(ks::compare(ks::view(values, {6}), ks::view(values, {6}), ks::tolerance::within(-1, 0)), "rtol is -1");
}

TEST(reduce, reads_as_text) {
  const float reference[] = {1, 2, 3, 0}, run[] = {1, 2.5, 3, NAN};
  EXPECT_EQ(ks::to_string(ks::summarize(ks::view(run, {4}))),
            "[4] f32  min 1  max 3  mean 2.16667  std 0.849837  nan 1");
  const std::string text = ks::to_string(ks::compare(ks::view(reference, {2, 2}), ks::view(run, {2, 2})));
  EXPECT_TRUE(text.starts_with("FAILED: mismatches in 2 of 4 elements (50%), 1 with NaN or infinity\n")) << text;
  EXPECT_NE(text.find("max absolute 0.5        at [0, 1]: reference 2, run 2.5"), std::string::npos) << text;
}
