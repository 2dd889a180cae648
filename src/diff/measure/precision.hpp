#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diff/measure/statistics.hpp"
#include "kernelscope/dtype.hpp"

namespace kernelscope::diagnose {

/// A number format, by the scaled error that it causes.
struct precision {
  const char* name = "f64";
  /// The typical row's error that one operation in this format may reach.
  double noise = 0;
  /// The largest relative error of one rounding.
  double roundoff = 0;
};

/// Rounding a result to this dtype. Integers are exact.
precision stored_precision(dtype type);

/// Below this a dtype's steps stop shrinking. 0 for integers.
double smallest_normal(dtype type);

/// Whether values of this size lose more than three of the dtype's bits.
inline bool underflows(double magnitude, dtype type) { return magnitude != 0 && magnitude < smallest_normal(type) / 8; }

/// The coarser of the two dtypes, or a coarser format still if all the values of one side fit it.
precision inferred_precision(dtype reference, dtype run, const measurement& measured);

/// Operands in a format with this name: a dtype's, or tf32, fp8 or fp4. Throws for another.
precision parse_precision(std::string_view name);

/// For one item of a trace's `weights`, such as "blk.3.attn_q.weight=Q4_K". Nothing if it ends in no known format.
/// A weight that both sides have `in_common` is rounded alike, and leaves only what a kernel does to suit it.
std::optional<precision> weights_precision(std::string_view text, bool in_common = false);

/// The formats whose use for operands would give even noise of this size.
std::vector<std::string> formats_explaining(double noise);

/// The formats that a user has declared, by name pattern.
class declared_precisions {
 public:
  /// Each is "FORMAT" or "GLOB=FORMAT".
  explicit declared_precisions(const std::vector<std::string>& declarations);

  /// The last declaration that matches either name.
  std::optional<precision> find(std::string_view run_name, std::string_view reference_name);
  /// The patterns that `find` has never matched.
  std::vector<std::string> unused() const;

 private:
  struct rule {
    std::string glob;
    precision format;
    bool used = false;
  };
  std::vector<rule> rules_;
};

}  // namespace kernelscope::diagnose
