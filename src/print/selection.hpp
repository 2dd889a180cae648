#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernelscope/view.hpp"

namespace kernelscope {

struct axis_range {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
  /// Given as one index, which drops the axis.
  bool is_index = false;

  std::int64_t at(std::int64_t position) const { return first + position * step; }
};

/// The part of a tensor that a slice and an order of axes describe.
struct selection {
  tensor_view whole;
  /// One for each axis of the whole.
  std::vector<axis_range> ranges;
  /// The axes that are not dropped, in the order to show them.
  std::vector<int> kept;

  /// With the kept axes, in their order.
  tensor_view view() const;
  bool is_whole() const;
  /// As a NumPy slice, such as "[0, :, 2:4]".
  std::string text() const;
};

/// The texts are those of `print_options`. An error says what was expected.
selection select(const tensor_view& tensor, std::string_view slice, std::string_view axes);

}  // namespace kernelscope
