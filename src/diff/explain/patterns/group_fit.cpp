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
  // The two are equal, but for what the subtraction loses. A small gain also passes on the rounding of the sums.
  constexpr double rounding = 1e-13;
  const double left_by_small = sums.yy - (squared(gain) + rounding * std::abs(gain)) * sums.xx;
  const double left = std::abs(gain) < 0.5 ? left_by_small : sums.ee - (gain - 1) * sums.xe;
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
  fit.residual = root_mean(left, pair.sums.all.count - static_cast<double>(fit.groups));
  if (!pair.is_noise(fit.residual) && !leaves_little(pair, fit, fit.residual, pair.error())) return std::nullopt;
  moments off;
  for (std::int64_t i = 0; i < fit.groups; ++i) {
    const auto [value, own_left] = fit_one(groups[i], fit.is_gain);
    const bool is_off = groups[i].ee - own_left > std::max(groups[i].count, significant) * squared(fit.residual);
    const bool is_known = groups[i].count > 0 && (!fit.is_gain || groups[i].xx > least_signal * groups[i].count);
    if (is_off || is_known || fit.groups == 1) {
      fit.lowest = std::min(fit.lowest, value);
      fit.highest = std::max(fit.highest, value);
    }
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
  for (const std::vector<moments>& slices : pair.sums.slices) {
    if (std::ranges::any_of(slices, is_worse)) return std::nullopt;
  }
  if (fit.groups == 1 || off_level < 2 * pair.noise || !pair.is_noise(fit.residual)) return std::nullopt;
  return leaves_little(pair, fit, root_mean(off_left, off.count), off.level()) ? std::optional(fit) : std::nullopt;
}

bool is_worth_trying(const sweep::block_grid& grid) {
  if (std::min(grid.rows, grid.height) * grid.columns < least_group) return false;
  // A few runs down each column would fit any error that changes slowly.
  if (grid.columns == 1 && 4 * grid.rows > grid.height) return false;
  return grid.rows < 2 * grid.height && grid.columns < grid.width && grid.count() <= most_blocks;
}

/// The largest blocks first.
std::vector<sweep::block_grid> grids_to_try(const failed_pair& pair) {
  constexpr std::int64_t block_lengths[] = {256, 128, 64, 32, 16, 1};
  std::vector<sweep::block_grid> grids;
  for (const std::int64_t rows : block_lengths) {
    for (const std::int64_t columns : block_lengths) {
      const sweep::block_grid grid{pair.size / pair.width, pair.width, rows, columns};
      if (is_worth_trying(grid)) grids.push_back(grid);
    }
  }
  return grids;
}

/// Adds the flat indices of some elements of the block that holds one.
void add_places_in_block(const sweep::block_grid& grid, std::int64_t flat, indices& flats) {
  constexpr std::int64_t elements_tried = 64;
  const std::int64_t top = round_down(flat / grid.width, grid.rows), left = round_down(flat % grid.width, grid.columns);
  const std::int64_t width = std::min(grid.columns, grid.width - left);
  for (const std::int64_t i : scattered(std::min(grid.rows, grid.height - top) * width, elements_tried)) {
    flats.push_back((top + i / width) * grid.width + left + i % width);
  }
}

/// For each grid, samples of the blocks that hold some of the worst elements. All are fetched at once.
std::vector<std::vector<moments>> sample_blocks(const failed_pair& pair, const std::vector<sweep::block_grid>& grids) {
  constexpr std::int64_t blocks_tried = 8;
  const indices ranks = scattered(std::ssize(pair.worst), blocks_tried);
  indices flats, ends;
  for (const sweep::block_grid& grid : grids) {
    for (const std::int64_t rank : ranks) {
      add_places_in_block(grid, pair.worst[rank].flat, flats);
      ends.push_back(std::ssize(flats));
    }
  }
  const std::vector<element> picked = pair.at(flats);
  std::vector<std::vector<moments>> samples(grids.size(), std::vector<moments>(ranks.size()));
  std::int64_t i = 0;
  for (std::size_t block = 0; block < ends.size(); ++block) {
    moments& sums = samples[block / ranks.size()][block % ranks.size()];
    for (; i < ends[block]; ++i) sums += moments::of(picked[i]);
  }
  return samples;
}

/// With gains, and with offsets. A few blocks are tried first, and all the others only if those fit.
std::vector<group_fit> fit_blocks(const failed_pair& pair, const sweep::block_grid& grid,
                                  const std::vector<moments>& sampled) {
  std::vector<moments> blocks;
  std::vector<group_fit> fits;
  for (const bool is_gain : {true, false}) {
    moments tried;
    double left = 0;
    for (const moments& block : sampled) {
      tried += block;
      left += fit_one(block, is_gain).second;
    }
    const group_fit fit{is_gain, {}, grid.rows, grid.columns, grid.count()};
    if (!leaves_little(pair, fit, root_mean(left, tried.count), tried.level())) continue;
    if (blocks.empty()) blocks = pair.sweeper->sum_blocks(grid);
    if (std::optional<group_fit> whole = fit_all(pair, blocks, fit)) fits.push_back(std::move(*whole));
  }
  return fits;
}

}  // namespace

std::optional<group_fit> fit_groups(const failed_pair& pair) {
  // More groups are better only if they leave less than this share of what fewer leave.
  constexpr double clearly_better = 0.6;
  const auto& [all, slices] = pair.sums_for_fits();
  std::optional<group_fit> best;
  const auto cost = [&](const group_fit& fit, const group_fit& other) {
    return std::max(fit.residual, 1e-6 * pair.error()) / (fit.groups > other.groups ? clearly_better : 1);
  };
  const auto consider = [&](const std::optional<group_fit>& fit) {
    if (fit && (!best || cost(*fit, *best) < cost(*best, *fit))) best = fit;
  };
  for (const bool is_gain : {true, false}) {
    if (pair.sums.all.count >= (is_gain ? 2 : 4)) consider(fit_all(pair, {all}, {is_gain}));
    for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
      if (pair.size / pair.cuts[i].length >= least_group) consider(fit_all(pair, slices[i], {is_gain, pair.cuts[i]}));
    }
  }
  // Finer blocks fit whatever coarser ones fit, and each grid costs a sweep. Right values leave nothing to fit.
  const auto is_settled = [&] { return pair.error() == 0 || (best && pair.is_noise(best->residual)); };
  if (is_settled()) return best;
  const std::vector<sweep::block_grid> grids = grids_to_try(pair);
  const std::vector<std::vector<moments>> samples = sample_blocks(pair, grids);
  for (std::size_t i = 0; i < grids.size() && !is_settled(); ++i) {
    for (const group_fit& fit : fit_blocks(pair, grids[i], samples[i])) consider(fit);
  }
  return best;
}

}  // namespace kernelscope::diagnose::patterns
