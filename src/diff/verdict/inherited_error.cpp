#include "diff/verdict/inherited_error.hpp"

#include <algorithm>
#include <unordered_map>

#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose {
namespace {

/// For traces whose roles do not repeat, or repeat at once.
constexpr std::int64_t least_reach = 8;

std::int64_t layer_length(const std::vector<observation>& run) {
  std::unordered_map<int, std::int64_t> last;
  std::vector<std::int64_t> distances;
  for (std::int64_t i = 0; i < std::ssize(run); ++i) {
    const auto [entry, is_new] = last.try_emplace(run[i].role, i);
    if (!is_new) distances.push_back(i - entry->second);
    entry->second = i;
  }
  return quantile(distances, 0.75);
}

}  // namespace

inherited_error::inherited_error(const std::vector<observation>& run)
    : reach_(std::max(least_reach, 2 * layer_length(run))) {}

void inherited_error::add(std::int64_t position, const observation& seen) {
  const measurement& measured = seen.measured;
  // One operation can spread a row's or a channel's error over all. Wrong indices or shapes can lead to anything.
  double error = std::max({measured.levels[worst_row], measured.levels[worst_column], measured.levels[peak] / 8});
  if (seen.is != observation::kind::floats || measured.nonfinite_errors > 0) error = std::max(error, 1.0);
  if (measured.nonfinite_errors > 0) last_nonfinite_ = position;
  while (!recent_.empty() && recent_.back().error <= error) recent_.pop_back();
  recent_.push_back({position, error});
  while (position - recent_.front().position > reach_) recent_.pop_front();
}

inherited_error::inheritance inherited_error::at(std::int64_t position) const {
  const auto first =
      std::ranges::find_if(recent_, [&](const entry& each) { return position - each.position <= reach_; });
  return {first == recent_.end() ? 0 : first->error, last_nonfinite_ >= 0 && position - last_nonfinite_ <= reach_};
}

}  // namespace kernelscope::diagnose
