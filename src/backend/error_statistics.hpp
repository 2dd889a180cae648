#pragma once

#include <cstdint>

#include "backend/match_rule.hpp"
#include "backend/statistics.hpp"
#include "core/poison.hpp"

// What `compare` accumulates, on the host and on the device.

namespace kernelscope {

struct element_pair {
  exact_value reference, run;
  std::int64_t index = -1;

  KS_HOST_DEVICE bool is_finite() const { return reference.is_finite() && run.is_finite(); }
  KS_HOST_DEVICE double error() const { return __builtin_fabs(run.minus(reference)); }
  KS_HOST_DEVICE double magnitude() const { return __builtin_fabs(reference.rounded()); }
};

/// Among equal errors, the lowest index wins.
struct worst_pair {
  double error = 0;
  element_pair at;

  KS_HOST_DEVICE void merge(const worst_pair& other) {
    if (other.error > error || (other.error == error && other.at.index < at.index && error > 0)) *this = other;
  }
};

struct error_sums {
  double error_squares = 0;
  double reference_squares = 0;
  double run_squares = 0;
  double products = 0;

  KS_HOST_DEVICE void merge(const error_sums& other) {
    error_squares += other.error_squares;
    reference_squares += other.reference_squares;
    run_squares += other.run_squares;
    products += other.products;
  }
};

struct comparison_state {
  error_sums sums;
  std::int64_t finite_count = 0;
  std::int64_t mismatch_count = 0;
  std::int64_t nonfinite_count = 0;
  std::int64_t poisoned_count = 0;
  worst_pair absolute, relative, ulp;
  element_pair first_mismatch;

  KS_HOST_DEVICE void add(const match_rule& rule, dtype reference_type, std::uint64_t reference_code, dtype run_type,
                          std::uint64_t run_code, std::int64_t index) {
    const element_pair pair{exact_value_of(reference_type, reference_code), exact_value_of(run_type, run_code), index};
    const bool poisoned = run_code == poison_code(run_type);
    if (pair.is_finite()) {
      const double x = pair.reference.rounded() * rule.unit, y = pair.run.rounded() * rule.unit;
      const double error = rule.unit == 1 ? pair.error() : y - x;
      sums.merge({error * error, x * x, y * y, x * y});
      ++finite_count;
      offer(rule, pair);
      if (!rule.allows(pair.error(), pair.magnitude())) add_mismatch(pair, poisoned);
      return;
    }
    const bool both_nan = pair.reference.is_nan() && pair.run.is_nan();
    if (pair.reference.high == pair.run.high || (both_nan && rule.equal_nan)) return;
    ++nonfinite_count;
    add_mismatch(pair, poisoned);
  }

  /// Enters a finite pair for the largest errors only.
  KS_HOST_DEVICE void offer(const match_rule& rule, const element_pair& pair) {
    const double error = pair.error();
    if (error == 0) return;
    absolute.merge({error, pair});
    relative.merge({error / pair.magnitude(), pair});
    ulp.merge({error / rule.ulps.step_at(pair.magnitude()), pair});
  }

  KS_HOST_DEVICE void add_mismatch(const element_pair& pair, bool poisoned) {
    ++mismatch_count;
    poisoned_count += poisoned ? 1 : 0;
    offer_first_mismatch(pair);
  }

  KS_HOST_DEVICE void offer_first_mismatch(const element_pair& pair) {
    if (pair.index >= 0 && (first_mismatch.index < 0 || pair.index < first_mismatch.index)) first_mismatch = pair;
  }

  KS_HOST_DEVICE void merge(const comparison_state& other) {
    sums.merge(other.sums);
    finite_count += other.finite_count;
    mismatch_count += other.mismatch_count;
    nonfinite_count += other.nonfinite_count;
    poisoned_count += other.poisoned_count;
    absolute.merge(other.absolute);
    relative.merge(other.relative);
    ulp.merge(other.ulp);
    offer_first_mismatch(other.first_mismatch);
  }
};

}  // namespace kernelscope
