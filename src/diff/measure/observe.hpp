#pragma once

#include <string>
#include <vector>

#include "diff/align/pairing.hpp"
#include "diff/measure/measure.hpp"
#include "diff/measure/observation.hpp"

namespace kernelscope::diagnose {

/// The pair's values, without the rows that a trace declares to be padding.
pair_values read_valid(const tensor_pair& pair);

/// Reads one pair.
observation observe(const tensor_pair& pair, bool exact, const exclusion& excluded = {});

/// Reads every pair once, on all threads.
std::vector<observation> observe_all(const std::vector<tensor_pair>& pairs, bool exact, const char* stage,
                                     const progress_callback& progress);

/// A tensor's attribute from the run, or else from the reference. Empty if neither has it.
std::string attribute(const tensor_pair& pair, const std::string& key);

}  // namespace kernelscope::diagnose
