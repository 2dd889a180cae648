#pragma once

#include "diff/match/matching.hpp"

// The stages of matching, in the order in which they run.

namespace kernelscope::diagnose::match {

/// Throws, with the file and the line, for a rule that cannot be understood or followed.
void link_by_rules(matching& state, const std::string& path);

/// Leaves out, with a note, what a dump's reader has marked as not to be compared.
void ignore_marked_tensors(matching& state);

void link_by_name(matching& state);
/// Also "qkv_proj" with "q_proj", "k_proj" and "v_proj".
void link_by_normalised_name(matching& state);
/// Two files of one tensor each, such as "expected.npy" and "output.npy".
void link_only_tensors(matching& state);

/// Finds the tensors that repeat an earlier one of their side, as a module repeats the output of its last child.
void mark_copies(matching& state);
/// Removes the links of a name that means different tensors on the two sides.
void unlink_misleading_names(matching& state);

/// Runs the next three stages too.
void link_by_values(matching& state);
/// With `may_be_faulty`, one part that agrees is enough.
void link_fused(matching& state, bool may_be_faulty);
/// Adds the `candidates` that suit their roles best, and links the other layers of those roles too.
void link_by_role(matching& state, std::vector<link> candidates);
/// Links the other layers of roles that are linked in some.
void complete_roles(matching& state);
/// Where both sides have edges: tensors that come from the same linked ones, through as many weights.
void link_by_structure(matching& state);
void link_by_order(matching& state);

/// Removes links that are better explained as two tensors that only one side traces.
void prune_guesses(matching& state);

}  // namespace kernelscope::diagnose::match
