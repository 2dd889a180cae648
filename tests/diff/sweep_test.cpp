// What a sweep gives must be what a plain loop over all the elements gives, wherever the tensors are.

#include "diff/explain/sweep.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>

#include "backend/gpu.hpp"

namespace ks = kernelscope;

namespace {

using ks::diagnose::element;
using ks::diagnose::failed_pair;
using ks::diagnose::indices;
using ks::sweep::moments;

/// All are large enough to stay on a device.
struct sweep_case {
  const char* name;
  ks::dims shape;
  ks::dtype reference, run;
  bool is_transposed = false;
};

const sweep_case sweep_cases[] = {
    {"matrix", {301, 530}, ks::dtype::f32, ks::dtype::bf16},
    {"transposed", {300, 440}, ks::dtype::f16, ks::dtype::e4m3fn, true},
    {"four_axes", {3, 7, 131, 48}, ks::dtype::bf16, ks::dtype::bf16},
    {"short_last_axis", {40, 1100, 3}, ks::dtype::f64, ks::dtype::f32},
    {"one_row", {131101}, ks::dtype::i32, ks::dtype::i64},
    {"rows_that_ignore_the_axes", {174801, 3}, ks::dtype::f32, ks::dtype::f16},
    {"many_rows", {8300, 16}, ks::dtype::f32, ks::dtype::f32},
};

class stored_values {
 public:
  stored_values(const std::vector<double>& values, ks::dtype type) : type_(type) {
    const int bytes = ks::info(type).bits / 8;
    bytes_.resize(values.size() * bytes);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::uint64_t code = ks::encode(type, values[i]);
      std::memcpy(&bytes_[i * bytes], &code, bytes);
    }
  }

  ks::tensor_view view(const sweep_case& test, bool on_device) {
    if (on_device) {
      constexpr auto kind = ks::gpu::memory_kind::device;
      copy_.reset(ks::gpu::allocate(kind, bytes_.size()), [](void* memory) { ks::gpu::release(kind, memory); });
      ks::gpu::copy(copy_.get(), bytes_.data(), bytes_.size(), {});
    }
    const ks::tensor_view all(on_device ? copy_.get() : bytes_.data(), type_, test.shape);
    return test.is_transposed ? all.transpose(0, 1) : all;
  }

 private:
  ks::dtype type_;
  std::vector<unsigned char> bytes_;
  std::shared_ptr<void> copy_;
};

/// Noise, with a tail of zeros, a mask, and a few values that are not finite or are poison.
std::pair<stored_values, stored_values> faulty_values(const sweep_case& test) {
  std::minstd_rand random(1);
  const auto draw = [&] { return static_cast<double>(random() % 2001) / 10 - 100; };
  const std::int64_t size = ks::element_count(test.shape);
  std::vector<double> x(size), y(size);
  for (std::int64_t i = 0; i < size; ++i) {
    x[i] = draw();
    y[i] = i > size - 5000 ? 0 : x[i] + draw() / 64;
    if (i % 9973 == 5) y[i] = ks::decode(test.run, ks::poison_code(test.run));
    if (!ks::is_floating(test.run)) continue;
    if (i % 20011 < 3) y[i] = NAN;
    if (i % 30011 == 40) x[i] = INFINITY;
    if (i / 100 == 77) x[i] = y[i] = -INFINITY;
  }
  return {{x, test.reference}, {y, test.run}};
}

constexpr double in_doubles = 1e-9, in_floats = 1e-6;

void expect_near(const double* found, const double* expected, int count) {
  for (int i = 0; i < count; ++i)
    ASSERT_NEAR(found[i], expected[i], in_doubles * (1 + std::abs(expected[i]))) << "sum " << i;
}

void expect_near(const std::vector<moments>& found, const std::vector<moments>& expected, double share = in_doubles) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const moments &a = found[i], &b = expected[i];
    // Each is held against the largest that a sum of its products could be.
    const auto near = [&](double ours, double theirs, double size) { return std::abs(ours - theirs) <= share * size; };
    ASSERT_TRUE(a.count == b.count && near(a.ee, b.ee, b.ee) && near(a.xx, b.xx, b.xx) && near(a.ww, b.ww, b.ww) &&
                near(a.yy, b.yy, b.yy + b.xx) && near(a.xe, b.xe, std::sqrt(b.xx * b.ee)) &&
                near(a.we, b.we, std::sqrt(b.ww * b.ee)))
        << "group " << i;
  }
}

class sweeps : public testing::TestWithParam<std::tuple<sweep_case, bool>> {
 protected:
  void SetUp() override {
    const auto& [test, on_device] = GetParam();
    if (const std::string reason = on_device ? ks::gpu::unavailable_reason() : ""; !reason.empty()) {
      if (std::getenv("KERNELSCOPE_TEST_GPU") != nullptr) FAIL() << reason;
      GTEST_SKIP() << reason;
    }
    auto& [x, y] = values_.emplace(faulty_values(test));
    host_.emplace(x.view(test, false), y.view(test, false), ks::diagnose::circumstances{});
    pair_.emplace(x.view(test, on_device), y.view(test, on_device), ks::diagnose::circumstances{});
    ASSERT_EQ(pair_->run.view.device().is_gpu(), on_device);
    indices flats(host_->size);
    std::iota(flats.begin(), flats.end(), 0);
    all_ = host_->at(flats);
  }

  void check_first_sweep() {
    expect_slices(pair_->sums.slices, std::vector<bool>(all_.size(), true), in_floats);
    double products = 0;
    for (const element& each : all_) products += static_cast<double>(each.x) * each.y;
    EXPECT_NEAR(pair_->values.xy, products, in_floats * products);
    EXPECT_EQ(pair_->values.run_lowest, std::ranges::min(all_, {}, &element::y).y);
    EXPECT_EQ(pair_->worst.front().flat, std::ranges::max(all_, {}, &element::badness).flat);
    EXPECT_EQ(pair_->map.element, host_->map.element);
    EXPECT_EQ(ks::to_string(explain(*pair_)), ks::to_string(explain(*host_)));
  }

  /// A box along the first cut, with a hole along the last one, and a hole that is a flat range.
  void check_selection(bool in_parts) {
    const auto side = [](const ks::sweep::slicing& cut, std::int64_t period) {
      std::vector<bool> chosen(cut.length);
      for (std::int64_t i = 0; i < cut.length; ++i) chosen[i] = i % period != 0;
      return ks::sweep::box::side{cut, chosen};
    };
    ks::sweep::selection among{{{side(pair_->cuts.front(), 5)}, 1234}, {}, in_parts};
    among.parts = {{{side(pair_->cuts[pair_->shape.size() - 1], 2)}}, {{}, 70001, 90002}};
    std::vector<bool> taken(all_.size());
    for (const element& each : all_) {
      const bool in_any = among.parts[0].holds(each.flat) || among.parts[1].holds(each.flat);
      taken[each.flat] = among.within.holds(each.flat) && in_any == in_parts;
    }
    expect_slices(pair_->sweeper->sum_slices(among, pair_->cuts).slices, taken);
    check_mark(in_parts ? ks::sweep::mark{} : ks::sweep::mark{0.1F, ks::sweep::mark::zero}, among, taken);
  }

  void check_mark(const ks::sweep::mark& wanted, const ks::sweep::selection& among, const std::vector<bool>& taken) {
    indices flats;
    for (const element& each : all_) {
      if (taken[each.flat] && wanted.takes(each, pair_->run_type())) flats.push_back(each.flat);
    }
    const ks::diagnose::extent found = locate(*pair_, wanted, among);
    ASSERT_FALSE(flats.empty());
    EXPECT_EQ(std::tuple(found.count, found.first, found.last), std::tuple(std::ssize(flats), flats[0], flats.back()));
    for (std::size_t i = 0; i < pair_->cuts.size(); ++i) {
      indices counts(pair_->cuts[i].length);
      for (const std::int64_t flat : flats) ++counts[pair_->cuts[i].slice_of(flat)];
      EXPECT_TRUE(found.slices[i] == counts) << "cut " << i;
    }
  }

  void check_blocks() {
    const ks::sweep::block_grid grid{pair_->size / pair_->width, pair_->width, 16, 32};
    std::vector<moments> blocks(grid.count());
    for (const element& each : all_) {
      blocks[each.flat / grid.width / 16 * grid.across() + each.flat % grid.width / 32] += moments::if_ordinary(each);
    }
    expect_near(pair_->sweeper->sum_blocks(grid), blocks);
  }

  template <class Term>
  void check_term(const Term& term) {
    const auto expected = ks::diagnose::sum_over(all_, [&](const element& each) {
      if constexpr (Term::needs == ks::sweep::reads::nothing_more) {
        return term(each);
      } else if constexpr (Term::needs == ks::sweep::reads::stored) {
        const double previous = each.flat > 0 ? host_->run_of(all_[each.flat - 1]) : 1;
        return term(each, {host_->reference_of(each), host_->run_of(each), previous});
      } else {
        return term(each, with_scales_);
      }
    });
    const auto found = pair_->sweeper->total(term);
    expect_near(found.sums, expected.sums, Term::result::sum_count);
    for (int i = 0; i < Term::result::maximum_count; ++i) EXPECT_EQ(found.maxima[i], expected.maxima[i]);
  }

  void check_terms() {
    with_scales_ = host_->scale.pair();
    std::vector<ks::sweep::row_summary> rows(with_scales_.rows);
    for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = {all_[row * with_scales_.columns].inverse_scale};
    with_scales_.summaries = rows.data();
    using rule = ks::sweep::element_move::rule;
    const ks::sweep::slicing& cut = pair_->cuts.front();
    indices order(cut.length);
    std::iota(order.rbegin(), order.rend(), 0);
    check_term(ks::sweep::move_term{{rule::blocks, cut.length, cut.inner, 1, order.data()}});
    check_term(ks::sweep::move_term{{rule::shift, pair_->size, 1, -3}});
    check_term(ks::sweep::clamp_term{0, 50, 0.01F});
    check_term(ks::sweep::broken_term{});
    // The others differ from those only in their arithmetic, which the explanations' own tests check on the host.
    if (!std::get<1>(GetParam())) return;
    check_term(ks::sweep::move_term{{rule::reversed, pair_->width, 1, pair_->width}});
    check_term(ks::sweep::threshold_term{0.01F, 0.1F});
    check_term(ks::sweep::shrink_term{});
    check_term(ks::sweep::underflow_term{3});
    check_term(ks::sweep::zeroed_term{});
    check_term(ks::sweep::zero_run_term{0.1F});
    check_term(ks::sweep::choice_term{pair_->width <= 64 ? static_cast<int>(pair_->width) : 0});
    check_term(ks::sweep::misreading_term{ks::dtype::f32, ks::dtype::bf16, 0.1, 0.01});
  }

  std::vector<element> all_;

 private:
  void expect_slices(const std::vector<std::vector<moments>>& found, const std::vector<bool>& taken,
                     double share = in_doubles) {
    for (std::size_t i = 0; i < pair_->cuts.size(); ++i) {
      std::vector<moments> slices(pair_->cuts[i].length);
      for (const element& each : all_) {
        if (taken[each.flat]) slices[pair_->cuts[i].slice_of(each.flat)] += moments::if_ordinary(each);
      }
      expect_near(found[i], slices, share);
    }
  }

  std::optional<std::pair<stored_values, stored_values>> values_;
  std::optional<failed_pair> host_, pair_;
  ks::sweep::weighed_pair with_scales_;
};

TEST_P(sweeps, agree_with_plain_loops) {
  check_first_sweep();
  check_selection(false);
  check_selection(true);
  check_mark({0, ks::sweep::mark::no_poison}, {}, std::vector<bool>(all_.size(), true));
  check_blocks();
  check_terms();
}

std::string name_of_case(const testing::TestParamInfo<sweeps::ParamType>& test) { return std::get<0>(test.param).name; }

INSTANTIATE_TEST_SUITE_P(host, sweeps, testing::Combine(testing::ValuesIn(sweep_cases), testing::Values(false)),
                         name_of_case);
INSTANTIATE_TEST_SUITE_P(device, sweeps, testing::Combine(testing::ValuesIn(sweep_cases), testing::Values(true)),
                         name_of_case);

}  // namespace
