#pragma once

// A case is a value for each size, and one variation of the plain call.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernelscope/check_kernel.hpp"

namespace kernelscope::checking {

enum class variation : std::uint8_t {
  plain,
  empty,
  small,
  tiny,
  wide,
  large,
  above,
  below,
  opposed,
  zero_row,
  minus_infinity,
  masked_row,
  nan,
  nan_last,
  nan_unused,
  padded_rows,
  transposed,
  permuted,
  stepped,
  misaligned,
  repeat,
  stream,
  graph,
  outlier_row,
  nan_row,
  row_alone,
  in_place,
  gradients,
  strided_gradients,
  far_rows,
  many_rows,
};

struct variation_facts {
  variation id;
  std::string_view name, kind;
  /// Completes "The kernel fails at m=3".
  std::string_view phrase;
};

const std::vector<variation_facts>& all_variations();
const variation_facts& facts_of(variation id);
/// Whether the inputs' values are not those that the user gave.
bool changes_values(variation id);

inline constexpr int all_tensors = -1;

struct test_case {
  kernel_sizes sizes;
  variation varied = variation::plain;
  /// The one tensor that the variation applies to.
  int tensor = all_tensors;
  /// A plain call with this case's values, which shows whether the variation matters.
  bool is_control = false;

  bool applies_to(std::size_t at) const { return tensor == all_tensors || tensor == static_cast<int>(at); }
};

/// "m=33 n=1", "m=33 n=1 large", "m=33 n=1 stepped:2".
std::string name_of(const test_case& which);
test_case parse_case(std::string_view name, const std::vector<kernel_size>& sizes);

/// Each case has values of its own, so that memory which an earlier one left behind cannot pass for a result.
std::uint64_t seed_of(const test_case& which, std::uint64_t seed);

/// The checks that the user has left on.
class switches {
 public:
  /// Throws for an unknown name.
  explicit switches(std::vector<std::string> skipped);

  bool allows(std::string_view name) const;
  bool allows(variation id) const;

 private:
  std::vector<std::string> skipped_;
};

}  // namespace kernelscope::checking
