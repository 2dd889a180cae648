#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "core/poison.hpp"
#include "kernelscope/diff.hpp"

namespace ks = kernelscope;

namespace {

using positions = std::vector<std::int64_t>;

std::vector<float> waves(int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(std::sin(0.37 * i * i + 1));
  return values;
}

ks::stored_tensor stored(const ks::tensor_view& values, std::map<std::string, std::string> attributes = {}) {
  return {"x", values.type(),         values.shape(),
          {},  std::move(attributes), [values] { return ks::loaded_tensor{values}; }};
}

TEST(explain, follows_strides_and_axis_names) {
  const std::vector<float> x = waves(40 * 64);
  std::vector<float> y = x;
  std::fill(y.begin() + 32 * 64, y.end(), 0.0F);
  const auto turned = [](const std::vector<float>& values) {
    return ks::view(values.data(), {40, 64}).named({"token", "channel"}).transpose(0, 1);
  };
  const ks::explanation how = ks::explain(turned(x), turned(y));
  EXPECT_EQ(how.pattern, "unwritten");
  EXPECT_EQ(std::get<positions>(how.evidence.at("begin")), (positions{0, 32}));
  EXPECT_NE(ks::to_string(how).find("\"token\" positions 32..39 of 40"), std::string::npos) << ks::to_string(how);
}

TEST(explain, tells_poison_from_nan) {
  const std::vector<float> x = waves(256);
  std::vector<float> y = x;
  std::fill(y.begin() + 192, y.end(),
            ks::detail::bit_cast<float>(static_cast<std::uint32_t>(ks::poison_code(ks::dtype::f32))));
  EXPECT_EQ(ks::explain(ks::view(x), ks::view(y)).pattern, "unwritten");
  std::fill(y.begin() + 192, y.end(), NAN);
  EXPECT_EQ(ks::explain(ks::view(x), ks::view(y)).pattern, "nonfinite");
}

TEST(explain, sees_the_whole_of_a_large_tensor_unsanitized) {
  // Zero strides repeat one matrix, so only the last of 2 x 2100 rows needs memory of its own.
  constexpr int rows = 2100, columns = 4096;
  const std::vector<float> x = waves(columns);
  std::vector<float> y = x;
  y.insert(y.end(), x.begin(), x.end());
  y[columns + 77] = NAN;
  const ks::explanation how = ks::explain(ks::view(x.data(), {2, rows, columns}, {0, 0, 1}),
                                          ks::view(y.data(), {2, rows, columns}, {columns, 0, 1}));
  EXPECT_EQ(std::get<positions>(how.evidence.at("first")), (positions{1, 0, 77}));
  EXPECT_EQ(std::get<std::int64_t>(how.evidence.at("nan_count")), rows);
  EXPECT_EQ(std::get<positions>(how.evidence.at("end")), (positions{2, rows, 78}));
}

TEST(explain, says_when_shapes_differ) {
  const std::vector<float> x = waves(6);
  EXPECT_EQ(ks::explain(ks::view(x.data(), {2, 3}), ks::view(x.data(), {3, 2})).pattern, "mismatch");
}

TEST(diff, honours_what_a_trace_declares_and_passes_on_its_warnings) {
  const std::vector<float> x = waves(32 * 64);
  std::vector<float> y = x;
  for (std::size_t i = 0; i < y.size(); ++i) y[i] += 0.012F * x[(i * 7 + 3) % x.size()];
  std::fill(y.begin() + 20 * 64, y.end(), NAN);
  const ks::tensor_set reference{"reference", "trace", {stored(ks::view(x.data(), {32, 64}))}, true};
  const auto report = [&](const char* valid_rows, const char* precision) {
    const auto tensor = stored(ks::view(y.data(), {32, 64}), {{"valid_rows", valid_rows}, {"precision", precision}});
    return ks::diff(reference, {"run", "trace", {tensor}, true, {}, {"run: cut short"}});
  };
  EXPECT_TRUE(report("20", "int8").ok());
  EXPECT_FALSE(report("20", "f32").ok());
  EXPECT_FALSE(report("21", "int8").ok());
  EXPECT_NE(ks::to_string(report("20", "int8")).find("warning: run: cut short"), std::string::npos);
}

}  // namespace
