#pragma once

// The verdict where each operation was given the run's own inputs, and its noise was measured on the reference.

#include "diff/verdict/verdict.hpp"

namespace kernelscope::diagnose {

/// What `judge` gives if no error accumulates and all noise is measured. The levels of rows and columns are those that
/// they would have if their noise were typical.
std::vector<judgement> judge_local(std::span<const observation> seen, std::span<const expected_noise> noise,
                                   const std::vector<int>& roles);

/// A product with quantised weights. The format's name does not say whether it quantises its inputs too.
struct quantised_product {
  int role = 0;
  /// The typical row's error, and its noise without and with quantised inputs.
  double error = 0, plain_noise = 0, quantised_noise = 0;
  double worst_row = 0;
  std::int64_t rows = 0;
};

/// For each product, whether it may have the noise of quantised inputs: unless the others show that they have not.
std::vector<bool> may_quantise_inputs(std::span<const quantised_product> products);

}  // namespace kernelscope::diagnose
