#pragma once

#include <vector>

#include "kernelscope/devices.hpp"

namespace kernelscope {

struct topology {
  std::vector<int> devices;
  /// `matrix[i][j]` leads from `devices[i]` to `devices[j]`. The diagonal is all `yes`.
  std::vector<std::vector<connection>> matrix;

  /// By device number. Throws for one that is not in `devices`.
  connection between(int from, int to) const;
  /// For each question: `no` if any pair says no, else `unknown` if any pair is unknown, else `yes`. Throws if there
  /// are no devices.
  connection all_pairs() const;
};

/// Throws for a device that does not exist or is listed twice.
topology topology_of(const std::vector<int>& devices);

}  // namespace kernelscope
