#include "diagnose/noise_model.hpp"

#include <algorithm>

namespace kernelscope::diagnose {
namespace {

/// What each statistic reads on harmless noise whose bulk is 1.
constexpr statistics ordinary = {1.0, 1.5, 1.5, 6.0, 0.3, 0.4};
constexpr statistics new_limits = {3.5, 10, 9, 14, 3.5, 3.5};
constexpr statistics amplifier_limits = {2.8, 6, 6, 7, 2.8, 2.8};
constexpr statistics calm_limits = {2.2, 3.2, 4.5, 5, 2.5, 2.5};

}  // namespace

assessment noise_model::assess(const observation& seen) const {
  const statistics& levels = seen.measured.levels;
  assessment result;
  double noise = std::max(highest_[bulk], seen.format.noise);
  if (seen.format.noise > 1e-5 && noise < 2 * seen.format.noise && levels[bulk] > 0.014 && levels[bulk] < 0.035 &&
      levels[gain] < 0.3 * levels[bulk] && levels[offset] < 0.4 * levels[bulk] &&
      levels[worst_row] < 3 * levels[bulk]) {
    noise = levels[bulk];
    result.step_formats = formats_explaining(noise);
  }
  const auto role = amplifies_.find(seen.role);
  const statistics& limits = role == amplifies_.end() ? new_limits : role->second ? amplifier_limits : calm_limits;
  for (int each = 0; each < statistic_count; ++each) {
    result.expected[each] = std::max(highest_[each], ordinary[each] * noise);
    const double excess = levels[each] / (limits[each] * result.expected[each]);
    if (excess > result.excess) result.worst = static_cast<statistic>(each);
    result.excess = std::max(result.excess, excess);
  }
  return result;
}

void noise_model::learn(const observation& seen, const assessment& judged) {
  bool& amplifies = amplifies_[seen.role];
  for (int each = 0; each < statistic_count; ++each) {
    amplifies = amplifies || seen.measured.levels[each] > 1.5 * judged.expected[each];
    highest_[each] = std::max(highest_[each], seen.measured.levels[each]);
  }
}

}  // namespace kernelscope::diagnose
