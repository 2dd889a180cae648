#pragma once

#include <cstdint>
#include <vector>

#include "diff/measure/rows.hpp"

namespace kernelscope::diagnose {

/// Some of the tokens of a pass, or of the sequences of a batch.
struct token_set {
  /// The axes that number them, such as batch and sequence.
  dims shape;
  std::vector<bool> members;

  /// Their elements in a tensor of this shape; empty if its axes do not number these tokens.
  exclusion within(const dims& tensor) const;
  std::vector<std::int64_t> indices() const;
};

}  // namespace kernelscope::diagnose
