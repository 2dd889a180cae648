#pragma once

#include "diff/align/tokens/sequences.hpp"

namespace kernelscope::diagnose::match {

/// "positions 0..7", or "positions 0..7 of sequence 0, 0..4 of sequence 1" for a side that has several.
std::string positions_text(const token_table& side, const indices& tokens);

/// "the two sides were fed different tokens: ...".
std::string difference_text(const token_table& reference, const token_table& run, const shared_tokens& shared,
                            const different_tokens& first);

}  // namespace kernelscope::diagnose::match
