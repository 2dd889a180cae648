#include "diff/explain/patterns/patterns.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// Smaller groups would fit any error. More blocks would take over 100 MB.
constexpr std::int64_t least_group = 6, most_blocks = 1 << 21;
/// The share of the error that may be left by one parameter, by many, and by many if what they leave is not noise.
constexpr double left_by_one = 0.7, left_by_many = 0.5, left_roughly = 0.3;
/// Beyond this residual, the run's values are too unlike the reference's for any fit.
constexpr double most_residual = 0.3;
/// The squared error that a group's own parameter must explain, over what one element has: five standard deviations.
constexpr double significant = 25;

/// A group's gain or offset, and the squared error that it leaves. A gain multiplies the noise too, so what it leaves
/// is taken in the reference's scale. Unrelated values then leave all their error, whatever their size.
std::pair<double, double> fit_one(const moments& sums, bool is_gain) {
  const double offset = sums.ww > 0 ? sums.we / sums.ww : 0, gain = sums.gain();
  if (!is_gain) return {offset, std::max(sums.ee - offset * sums.we, 0.0)};
  if (sums.yy == 0) return {sums.xx > 0 ? 0 : 1, 0};
  // The two are equal, but for what the subtraction loses.
  const double left = std::abs(gain) < 0.5 ? sums.yy - squared(gain) * sums.xx : sums.ee - (gain - 1) * sums.xe;
  return {gain, gain == 0 ? sums.ee : std::clamp(left / squared(gain), 0.0, sums.ee)};
}

bool leaves_little(const failed_pair& pair, const group_fit& fit, double left, double error) {
  if (left > most_residual) return false;
  if (pair.is_noise(left)) return left < (fit.groups == 1 ? left_by_one : left_by_many) * error;
  // The values of a column are often much alike, and then any error is roughly the same all along it.
  const bool per_column = fit.cut ? fit.cut->inner == 1 : fit.columns == 1;
  return fit.groups > 1 && left * (per_column ? 2 : 1) < left_roughly * std::min(error, 1.0);
}

std::optional<group_fit> fit_all(const failed_pair& pair, const std::vector<moments>& groups, group_fit fit) {
  // A gain for values that are next to zero could be anything.
  constexpr double least_signal = 1e-3;
  fit.groups = std::ssize(groups);
  double left = 0, off_left = 0, off_level = 0;
  for (const moments& group : groups) left += fit_one(group, fit.is_gain).second;
  fit.residual = root_mean(left, pair.all.count - static_cast<double>(fit.groups));
  moments off;
  for (std::int64_t i = 0; i < fit.groups; ++i) {
    const auto [value, own_left] = fit_one(groups[i], fit.is_gain);
    const bool is_off = groups[i].ee - own_left > std::max(groups[i].count, significant) * squared(fit.residual);
    const bool is_known = groups[i].count > 0 && (!fit.is_gain || groups[i].xx > least_signal * groups[i].count);
    fit.values += span_if(is_off || is_known || fit.groups == 1, value);
    if (!is_off) continue;
    fit.off.push_back(i);
    off += groups[i];
    off_left += own_left;
    off_level = std::max(off_level, groups[i].level());
  }
  if (fit.groups > 1 && (fit.off.empty() || root_mean(off_left, off.count) > left_by_many * off.level())) return {};
  if (leaves_little(pair, fit, fit.residual, pair.error())) return fit;
  // One wrong channel hardly moves the error of the tensor. It must then be the worst that the tensor has.
  const auto is_worse = [&](const moments& slice) { return slice.count >= least_group && slice.level() > off_level; };
  for (const std::vector<moments>& slices : pair.slices) {
    if (std::ranges::any_of(slices, is_worse)) return std::nullopt;
  }
  if (fit.groups == 1 || off_level < 2 * pair.noise || !pair.is_noise(fit.residual)) return std::nullopt;
  return leaves_little(pair, fit, root_mean(off_left, off.count), off.level()) ? std::optional(fit) : std::nullopt;
}

/// The blocks that hold some of the worst elements are tried first, and all the others only if those fit.
std::optional<group_fit> fit_blocks(const failed_pair& pair, std::int64_t rows, std::int64_t columns, bool is_gain) {
  constexpr std::int64_t blocks_tried = 8, elements_tried = 64;
  const std::int64_t height = pair.size / pair.width, across = ceil_div(pair.width, columns);
  const std::int64_t count = ceil_div(height, rows) * across;
  // A few runs down each column would fit any error that changes slowly.
  if (columns == 1 && 4 * rows > height) return std::nullopt;
  if (rows >= 2 * height || columns >= pair.width || count > most_blocks) return std::nullopt;
  moments tried;
  double left = 0;
  for (const std::int64_t rank : scattered(std::ssize(pair.worst), blocks_tried)) {
    const std::int64_t flat = pair.worst[rank].flat;
    const std::int64_t top = round_down(flat / pair.width, rows), start = round_down(flat % pair.width, columns);
    const std::int64_t width = std::min(columns, pair.width - start);
    moments block;
    for (const std::int64_t i : scattered(std::min(rows, height - top) * width, elements_tried))
      block += moments::of(pair.at((top + i / width) * pair.width + start + i % width));
    tried += block;
    left += fit_one(block, is_gain).second;
  }
  const group_fit fit{is_gain, {}, rows, columns, count};
  if (!leaves_little(pair, fit, root_mean(left, tried.count), tried.level())) return std::nullopt;
  const auto add = [&](std::vector<moments>& blocks, const strip& elements) {
    for (const element& each : elements) {
      if (!each.is_ordinary()) continue;
      blocks[each.flat / pair.width / rows * across + each.flat % pair.width / columns] += moments::of(each);
    }
  };
  return fit_all(pair, sweep(pair, {}, std::vector<moments>(count), count, add), fit);
}

}  // namespace

std::optional<group_fit> fit_groups(const failed_pair& pair) {
  // More groups are better only if they leave less than this share of what fewer leave.
  constexpr double clearly_better = 0.6;
  constexpr std::int64_t block_lengths[] = {256, 128, 64, 32, 16, 1};
  std::optional<group_fit> best;
  const auto cost = [&](const group_fit& fit, const group_fit& other) {
    return std::max(fit.residual, 1e-6 * pair.error()) / (fit.groups > other.groups ? clearly_better : 1);
  };
  const auto consider = [&](const std::optional<group_fit>& fit) {
    if (fit && (!best || cost(*fit, *best) < cost(*best, *fit))) best = fit;
  };
  for (const bool is_gain : {true, false}) {
    if (pair.all.count >= (is_gain ? 2 : 4)) consider(fit_all(pair, {pair.all}, {is_gain}));
    for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
      if (pair.size / pair.cuts[i].length >= least_group)
        consider(fit_all(pair, pair.slices[i], {is_gain, pair.cuts[i]}));
    }
  }
  for (const std::int64_t rows : block_lengths) {
    for (const std::int64_t columns : block_lengths) {
      // Finer blocks fit whatever coarser ones fit, and each costs a pass.
      if (best && pair.is_noise(best->residual)) return best;
      if (std::min(rows, pair.size / pair.width) * columns < least_group) continue;
      for (const bool is_gain : {true, false}) consider(fit_blocks(pair, rows, columns, is_gain));
    }
  }
  return best;
}

}  // namespace kernelscope::diagnose::patterns
