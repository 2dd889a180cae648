#pragma once

#include "diff/verdict/roles.hpp"

namespace kernelscope::diagnose {

/// Where a step in noise lies.
struct step_site {
  std::span<const observation> seen;
  const role_survey& roles;
  std::int64_t position = 0;
  /// Whether no tensor before it has an error, so that any number of operations may have gone into it.
  bool opens_trace = false;
  /// Whether the precision is known, and whether the error grows from row to row.
  bool declared = false, follows_position = false;
};

/// For a tensor whose typical row is past its limit and that has nothing else wrong: says which fault that is, or
/// turns it into a doubt. Evidence that would excuse the step has gone into the limit already.
judgement weigh_step(judgement step, const step_site& site, const fitted_constants& fitted);

}  // namespace kernelscope::diagnose
