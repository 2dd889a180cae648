#pragma once

#include "backend/match_rule.hpp"
#include "kernelscope/compare.hpp"

namespace kernelscope {

struct settled_tolerance {
  match_rule rule;
  double relative_l2_limit = 0;
};

/// Fills in what the caller left open. Throws for a negative or NaN tolerance.
settled_tolerance settle(const tolerance& limits, dtype reference, dtype run);

}  // namespace kernelscope
