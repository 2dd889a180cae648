#include "diff/verdict/sign_flip.hpp"

#include "diff/explain/decoded_pair.hpp"

namespace kernelscope::diagnose {

std::optional<sign_flip> find_sign_flip(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen,
                                        std::int64_t position, double noise) {
  // A backward pass comes long after the forward one.
  constexpr std::int64_t reach = 4096;
  constexpr double gross = 0.05;
  const pair_values values = read_valid(pairs[position]);
  const decoded_pair held(values.reference.view, values.run.view, {noise});
  if (held.is_cropped()) return std::nullopt;
  const auto changed = [&](std::int64_t i) {
    return (held.x[i] > 0) != (held.y[i] > 0) || (held.x[i] < 0) != (held.y[i] < 0);
  };
  std::vector<std::int64_t> switched;
  for (std::int64_t i = 0; i < held.size; ++i) {
    if (changed(i) && std::abs(held.error_at(i)) > std::max(gross, 4 * noise)) switched.push_back(i);
  }
  if (switched.empty() || std::ssize(switched) > 1 + held.size / 20) return std::nullopt;

  for (std::int64_t at = position - 1; at >= 0 && position - at <= reach; --at) {
    if (seen[at].is != observation::kind::floats || pairs[at].shape != pairs[position].shape) continue;
    const pair_values earlier = read_valid(pairs[at]);
    const operands signs(earlier.reference.view, earlier.run.view);
    const auto flips = [&](std::int64_t i) {
      return (decode(signs.reference.type, signs.reference.code_at(i)) > 0) !=
             (decode(signs.run.type, signs.run.code_at(i)) > 0);
    };
    if (signs.size != held.size || !std::ranges::all_of(switched, flips)) continue;
    sign_flip found{at, {std::vector<bool>(held.size)}};
    std::int64_t flipped = 0, followed = 0;
    for (std::int64_t i = 0; i < held.size; ++i) {
      if (!flips(i)) continue;
      found.elements.units[i] = true;
      ++flipped;
      followed += changed(i) ? 1 : 0;
    }
    // Among many tensors, one has a flip at any given place. Only the true gate has all its flips followed, and
    // followed by more than the same small change of sign.
    if (followed * 10 >= flipped * 9 && std::ssize(switched) * 2 >= flipped) return found;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose
