#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "diff/measure/observe.hpp"

namespace kernelscope::diagnose {

/// Elements of an earlier tensor that are so near zero that rounding changed their sign.
struct sign_flip {
  std::int64_t position = 0;
  /// The elements of the later tensor that they switch on or off.
  exclusion elements;
};

/// Whether the wrong elements of a tensor are all switched by such signs, as in a mask or the gradient of a ReLU.
std::optional<sign_flip> find_sign_flip(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen,
                                        std::int64_t position, double noise);

}  // namespace kernelscope::diagnose
