#pragma once

#include "diff/verdict/noise_model.hpp"

namespace kernelscope::diagnose {

/// Whether a tensor has a mark that rounding never leaves, however small its error is beside the noise: a block of
/// zeros, a plateau, or a stray element. It reads the values again only if the measurement hints at one.
bool fails_hard_check(const tensor_pair& pair, const observation& seen, const assessment& judged,
                      const exclusion& excluded);

}  // namespace kernelscope::diagnose
