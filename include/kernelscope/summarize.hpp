#pragma once

#include <cstdint>
#include <string>

#include "kernelscope/scalar.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

/// Statistics of a whole tensor. NaN and infinite elements are counted, and left out of everything else.
struct summary {
  dtype type = dtype::f32;
  dims shape;
  std::int64_t count = 0;
  std::int64_t finite_count = 0;
  std::int64_t nan_count = 0;
  std::int64_t inf_count = 0;
  std::int64_t zero_count = 0;
  /// With no finite element these are NaN, as are `mean` and `stddev`, and the indices are empty.
  scalar min, max;
  dims min_index, max_index;
  double mean = 0;
  /// Of the population: the divisor is `finite_count`.
  double stddev = 0;
  double sum = 0;
  double sum_of_squares = 0;
};

/// Reads the tensor once. Device memory is read on the stream, and the call waits for the result.
summary summarize(const tensor_view& tensor, stream on = {});

/// One line.
std::string to_string(const summary& result);

}  // namespace kernelscope
