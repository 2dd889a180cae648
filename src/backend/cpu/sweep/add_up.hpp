#pragma once

#include "backend/sweep/selector.hpp"
#include "backend/sweep/terms.hpp"

namespace kernelscope::cpu {

/// Adds to `result`, which is of the term's own `result` type.
void add_up_term(const sweep::weighed_pair& pair, const sweep::any_term& term, const sweep::selector& among,
                 void* result);

}  // namespace kernelscope::cpu
