#pragma once

#include <string>

#include "diff/match/matching.hpp"

// The stages of pairing, from the strongest evidence to the weakest. Each has a file of its name.

namespace kernelscope::diagnose::match {

/// Throws, with the file and the line, for a rule that cannot be understood or followed.
void link_by_rules(matching& state, const std::string& path);

void link_by_name(matching& state);
/// Also "qkv_proj" with "q_proj", "k_proj" and "v_proj".
void link_by_normalised_name(matching& state);
/// Two files of one tensor each, such as "expected.npy" and "output.npy".
void link_only_tensors(matching& state);

/// Runs `link_fused` and `link_by_role` too, between close matches and distant ones.
void link_by_values(matching& state);
/// With `may_be_faulty`, one part that agrees is enough.
void link_fused(matching& state, bool may_be_faulty);
void link_by_role(matching& state);
void link_by_order(matching& state);

/// Removes guesses that are better explained as two tensors that only one side traces.
void prune_guesses(matching& state);

}  // namespace kernelscope::diagnose::match
