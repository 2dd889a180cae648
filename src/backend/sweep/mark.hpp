#pragma once

#include "backend/sweep/element.hpp"
#include "core/poison.hpp"

namespace kernelscope::sweep {

/// Picks out some elements, so that a sweep finds where they lie. By default it takes all.
struct mark {
  /// What the run must hold. Each is a set of the first three, and may have a condition on the stored code.
  enum content : std::int32_t {
    zero_for_nonzero = 1,
    zero_for_zero = 2,
    nonzero = 4,
    zero = zero_for_nonzero | zero_for_zero,
    anything = zero | nonzero,
    poison = anything | 8,
    no_poison = anything | 16,
  };

  /// The badness must be above this.
  float above = -1;
  content run = anything;

  /// Only their badness is above the largest error.
  static mark broken() { return {largest_error}; }

  bool takes_all() const { return above < 0 && run == anything; }
  KS_HOST_DEVICE bool needs_code() const { return run == poison || run == no_poison; }

  /// All but the condition on the code. It has no branch.
  KS_HOST_DEVICE bool takes_value(const element& each) const {
    const bool is_zero = (each.y == 0) & ((each.is == role::ordinary) | (each.is == role::left_out_zero));
    const std::int32_t which_zero = each.x == 0 ? zero_for_zero : zero_for_nonzero;
    const std::int32_t held = is_zero ? which_zero : std::int32_t{nonzero};
    return (each.badness() > above) & ((held & run) != 0) & (each.is != role::outside);
  }
  KS_HOST_DEVICE bool takes_code(std::uint64_t code, std::uint64_t poison_fill) const {
    return (code == poison_fill) == (run == poison);
  }

  bool takes(const picked_element& each, dtype run_type) const {
    return takes_value(each) && (!needs_code() || takes_code(each.run_code, poison_code(run_type)));
  }
};

}  // namespace kernelscope::sweep
