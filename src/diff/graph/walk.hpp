#pragma once

// What every walk along a trace's edges needs.

#include <algorithm>
#include <cstdint>
#include <vector>

namespace kernelscope::diagnose {

/// A layer of single operators has fewer. Further back, an unpaired residual stream would make the time quadratic.
inline constexpr std::size_t longest_walk = 128;

/// Its place among the items, to which it is added if it is new.
template <class Item>
std::int64_t add_once(std::vector<Item>& items, const Item& item) {
  const std::int64_t place = std::ranges::find(items, item) - items.begin();
  if (place == std::ssize(items)) items.push_back(item);
  return place;
}

}  // namespace kernelscope::diagnose
