#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace kernelscope::diagnose {

/// The value that a share of the others lie below; zero if there are none. It reorders the values, which hold no NaN.
template <class T>
T quantile(std::vector<T>& values, double share) {
  if (values.empty()) return T{};
  const auto position = values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), position, values.end());
  return *position;
}

}  // namespace kernelscope::diagnose
