#pragma once

#include <cstdint>
#include <type_traits>

#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::detail {

/// first, first + step, ... below `count`. It is its own iterator.
///
/// `index + step < count` can overflow. This tests `index < count - step` before it adds, at the same cost: one
/// comparison and one addition a turn. `first` and `step` are 64 bits wide because a grid can exceed 2^32 threads.
template <class Index>
class strided_range {
  static_assert(is_integer<Index>, "the count of a range must be an integer");
  using word = std::conditional_t<sizeof(Index) <= 4, std::uint32_t, std::uint64_t>;

 public:
  struct sentinel {};

  KS_HOST_DEVICE constexpr strided_range(std::uint64_t first, std::uint64_t step, Index count)
      : index_(static_cast<word>(first)),
        step_(static_cast<word>(step)),
        limit_(below(step, count) ? static_cast<word>(count) - static_cast<word>(step) : 0),
        more_(below(first, count)) {}

  KS_HOST_DEVICE constexpr strided_range begin() const { return *this; }
  KS_HOST_DEVICE constexpr sentinel end() const { return {}; }
  KS_HOST_DEVICE constexpr Index operator*() const { return static_cast<Index>(index_); }
  KS_HOST_DEVICE constexpr bool operator!=(sentinel) const { return more_; }

  KS_HOST_DEVICE constexpr strided_range& operator++() {
    more_ = index_ < limit_;
    index_ += step_;
    return *this;
  }

 private:
  KS_HOST_DEVICE static constexpr bool below(std::uint64_t value, Index count) {
    return value < static_cast<word>(is_negative(count) ? 0 : count);
  }

  word index_;
  word step_;
  word limit_;
  bool more_;
};

}  // namespace kernelscope::detail
