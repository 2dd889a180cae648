#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diff/align/pairing.hpp"
#include "diff/measure/differences.hpp"
#include "diff/measure/measure.hpp"
#include "diff/measure/precision.hpp"

namespace kernelscope::diagnose {

/// All that is kept of a pair's values.
struct observation {
  enum class kind : std::uint8_t {
    nothing,    ///< No elements, or shapes that do not fit.
    floats,     ///< `measured` is set.
    discrete,   ///< Whole numbers on both sides, or any dtypes when equality is asked for. `differing` is set.
    summaries,  ///< A trace in watch mode kept no values.
  };
  kind is = kind::nothing;
  measurement measured;
  differences differing;
  precision format;
  /// Whether `format` comes from the user.
  bool declared = false;
  /// The same tensor in a known-good run.
  std::optional<statistics> baseline;
  /// Tensors whose names differ only in their digits do the same job, and share this number.
  int role = 0;
  /// How many tensors have the role.
  std::int64_t role_count = 1;
};

/// The pair's values, without the rows that a trace declares to be padding.
pair_values read_valid(const tensor_pair& pair);

/// Reads one pair, and sets `is`, `measured`, `differing` and an inferred `format`.
observation observe(const tensor_pair& pair, bool exact, const exclusion& excluded = {});

/// Reads every pair once, on all threads, and numbers the roles.
std::vector<observation> observe_all(const std::vector<tensor_pair>& pairs, bool exact, const char* stage,
                                     const progress_callback& progress);

/// A tensor's attribute from the run, or else from the reference. Empty if neither has it.
std::string attribute(const tensor_pair& pair, const std::string& key);

}  // namespace kernelscope::diagnose
