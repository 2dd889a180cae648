#include "diff/measure/token_set.hpp"

#include <algorithm>

namespace kernelscope::diagnose {
namespace {

/// The product of the lengths from `begin` up to `end`.
std::int64_t product(const dims& shape, int begin, int end) {
  std::int64_t count = 1;
  for (int axis = begin; axis < end; ++axis) count *= shape[axis];
  return count;
}

}  // namespace

exclusion token_set::within(const dims& tensor) const {
  const std::int64_t count = std::ssize(members), size = product(tensor, 0, tensor.size());
  if (size == 0) return {};
  for (int end = 0; end <= tensor.size(); ++end) {
    if (product(tensor, 0, end) == count) return {members, size / count};
  }
  // Heads lie between the batch and the sequence.
  const std::int64_t length = shape.empty() ? 1 : shape[shape.size() - 1];
  for (int axis = 1; axis < tensor.size() - 1; ++axis) {
    const std::int64_t batch = count / length, outer = product(tensor, 0, axis);
    if (tensor[axis] == count) return {members, size / outer / count};
    if (tensor[axis] != length || tensor[0] != batch) continue;
    exclusion spread{{}, size / outer / length};
    for (std::int64_t i = 0; i < outer * length; ++i)
      spread.units.push_back(members[i / (outer / batch * length) * length + i % length]);
    return spread;
  }
  return {};
}

std::vector<std::int64_t> token_set::indices() const {
  std::vector<std::int64_t> found;
  for (std::int64_t i = 0; i < std::ssize(members); ++i) {
    if (members[i]) found.push_back(i);
  }
  return found;
}

}  // namespace kernelscope::diagnose
