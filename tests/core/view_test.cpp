#include "kernelscope/view.hpp"

#include <numeric>
#include <vector>

#include "core/layout.hpp"
#include "kernelscope/narrow_float.hpp"
#include "support/expect_error.hpp"

namespace {

using codes = std::vector<std::uint64_t>;

static_assert(std::is_trivially_copyable_v<ks::tensor_view>);

codes codes_of(const ks::tensor_view& tensor) {
  codes result;
  for (std::int64_t i = 0; i < tensor.size(); ++i) result.push_back(ks::collapse(tensor).code_at(i));
  return result;
}

class view : public testing::Test {
 protected:
  view() { std::iota(numbers.begin(), numbers.end(), 0); }
  std::vector<int> numbers = std::vector<int>(24);
  ks::tensor_view cube = ks::view(numbers.data(), {2, std::size_t{3}, 4U});
};

TEST_F(view, takes_its_dtype_and_constness_from_the_pointer) {
  EXPECT_EQ(cube.type(), ks::dtype::i32);
  EXPECT_EQ(cube.strides(), ks::dims(12, 4, 1));
  EXPECT_TRUE(cube.is_writable());
  const ks::bf16 one(1);
  EXPECT_EQ(ks::view(&one, {}).type(), ks::dtype::bf16);
  EXPECT_EQ(ks::view(&one, {}).size(), 1);
  EXPECT_FALSE(ks::view(&one, {}).is_writable());
  EXPECT_EQ(ks::view(numbers).shape(), ks::dims(24));
}

TEST_F(view, slices_selects_and_permutes) {
  EXPECT_EQ(codes_of(cube.select(0, 1).slice(-1, 1, 4, 2)), (codes{13, 15, 17, 19, 21, 23}));
  EXPECT_EQ(codes_of(cube.permute({2, 0, 1}).select(0, 3)), (codes{3, 7, 11, 15, 19, 23}));
  EXPECT_EQ(codes_of(ks::view(&numbers[5], {2, 2}, {0, -2})), (codes{5, 3, 5, 3}));
  EXPECT_EQ(cube.slice(1, 2, 2).size(), 0);
  EXPECT_TRUE(cube.slice(0, 1, 2).is_contiguous());
  EXPECT_FALSE(cube.transpose(1, 2).is_contiguous());
}

TEST_F(view, reshapes_where_strides_allow) {
  const ks::tensor_view halves = cube.slice(2, 0, 2);
  EXPECT_EQ(codes_of(halves.reshape({3, 1, 2, 2})), codes_of(halves));
  EXPECT_ERROR((void)halves.reshape({12}), "without a copy");
  EXPECT_ERROR((void)cube.reshape({5}), "expected the 24");
}

TEST_F(view, names_follow_their_axes) {
  const ks::tensor_view named = cube.named({"batch", "seq", "dim"});
  EXPECT_EQ(named.transpose(0, 2).axis("batch"), 2);
  EXPECT_EQ(named.select(1, 0).axis_name(1), "dim");
  EXPECT_ERROR(named.axis("head"), "expected one of batch, seq, dim");
  EXPECT_ERROR((void)cube.named({"a", "a", "b"}), "two axes");
  EXPECT_ERROR((void)cube.named(0, "sixteen_letters_"), "at most 15");
}

TEST_F(view, addresses_elements_under_a_byte) {
  const unsigned char bytes[] = {0x21, 0x43, 0x65};
  EXPECT_EQ(codes_of(ks::view(bytes, ks::dtype::u4, {2, 3}).select(0, 1)), (codes{4, 5, 6}));
  // 0x654321 is 011001 010100 001100 100001.
  EXPECT_EQ(codes_of(ks::view(bytes, ks::dtype::e2m3, {4}).slice(0, 1, 4)), (codes{0b001100, 0b010100, 0b011001}));
}

TEST_F(view, counts_past_32_bits) {
  const ks::tensor_view huge = ks::view(numbers.data(), {std::int64_t{1} << 33, 3}, {0, 1});
  EXPECT_EQ(huge.size(), std::int64_t{3} << 33);
  EXPECT_EQ(ks::collapse(huge).code_at(huge.size() - 1), 2U);
}

struct strided_span {
  const int* data_handle() const { return data; }
  static constexpr std::size_t rank() { return 2; }
  static std::size_t extent(std::size_t) { return 2; }
  static std::size_t stride(std::size_t axis) { return axis == 0 ? 1 : 10; }
  const int* data;
};

TEST_F(view, accepts_an_mdspan) { EXPECT_EQ(codes_of(ks::view(strided_span{numbers.data()})), (codes{0, 10, 1, 11})); }

TEST_F(view, refuses_what_it_cannot_describe) {
  EXPECT_ERROR(ks::view(static_cast<float*>(nullptr), {2}), "null pointer");
  EXPECT_ERROR(ks::view(numbers.data(), {2, -1}), "negative length");
  EXPECT_ERROR(ks::view(numbers.data(), {1LL << 40, 1LL << 40}), "2^56");
  EXPECT_ERROR(ks::view(numbers.data(), {2, 2}, {INT64_MIN, 1}), "2^56");
  EXPECT_ERROR(ks::view(numbers.data(), {2, 2}, {1}), "one for each axis");
  EXPECT_ERROR(ks::view(numbers.data(), std::vector<int>(9, 1)), "8 axes");
  EXPECT_ERROR((void)cube.slice(1, 0, 4), "end <= 3");
  EXPECT_ERROR((void)cube.select(3, 0), "no axis 3");
  EXPECT_ERROR((void)cube.permute({0, 0, 1}), "each axis once");
}

}  // namespace
