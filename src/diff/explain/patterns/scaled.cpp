#include <bit>
#include <numbers>

#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// The smallest group that gets a gain of its own. Smaller ones would fit any error.
constexpr std::int64_t least_group = 8;

/// The least-squares gain of each group, or 1 where the reference is zero.
template <class Group>
std::vector<double> fit_gains(const decoded_pair& pair, std::int64_t groups, const Group& group_of) {
  std::vector<double> products(groups), squares(groups);
  for (std::int64_t i = 0; i < pair.size; ++i) {
    const double x = static_cast<double>(pair.x[i]) * pair.weight[i];
    products[group_of(i)] += x * pair.y[i] * pair.weight[i];
    squares[group_of(i)] += x * x;
  }
  for (std::int64_t group = 0; group < groups; ++group) {
    products[group] = squares[group] > 0 ? products[group] / squares[group] : 1;
  }
  return products;
}

/// What the gains leave, in the reference's scale: a gain multiplies the noise too.
template <class Group>
double left_by(const decoded_pair& pair, const std::vector<double>& gains, const Group& group_of) {
  return pair.misfit([&](std::int64_t i) {
    const double gain = gains[group_of(i)];
    return pair.y[i] - (pair.y[i] - gain * pair.x[i]) / std::clamp(std::abs(gain), 1e-30, 1e30);
  });
}

void guess_factor(const decoded_pair& pair, double factor, explanation& how) {
  if (factor < 0) how.guesses.emplace_back("A sign is flipped, or the operands of a subtraction are swapped.");
  const bool larger = std::abs(factor) > 1;
  const double ratio = larger ? std::abs(factor) : 1 / std::abs(factor);
  const double tolerance = std::clamp(pair.noise / 2, 2e-4, 0.01);
  const auto near = [&](double value) { return std::abs(ratio / value - 1) < tolerance; };
  const char* const inverse = larger ? "" : "1 / ";
  const auto whole = static_cast<std::uint64_t>(std::min(std::round(ratio), 1e18));
  if (near(2)) {
    how.guesses.emplace_back(larger ? "fnuz fp8 codes that are read as fn come out twice as large."
                                    : "fn fp8 codes that are read as fnuz come out half as large.");
  }
  if (whole >= 2 && whole <= 64 && near(static_cast<double>(whole)) && (whole <= 8 || std::has_single_bit(whole))) {
    how.guesses.push_back(formatted("{}{} may be the world size or the number of splits: check for a sum {}.", inverse,
                                    whole, larger ? "done twice, or in place of a mean" : "left out, or for a mean"));
  }
  std::vector<std::int64_t> lengths(pair.whole.shape.begin(), pair.whole.shape.end());
  for (const std::int64_t head : {16, 32, 48, 64, 80, 96, 112, 128, 192, 256}) {
    if (!lengths.empty() && pair.whole.shape[pair.whole.shape.size() - 1] % head == 0) lengths.push_back(head);
  }
  std::ranges::sort(lengths);
  lengths.erase(std::ranges::unique(lengths).begin(), lengths.end());
  for (const std::int64_t length : lengths) {
    const auto n = static_cast<double>(length);
    if (length >= 8 && near(std::sqrt(n))) {
      how.guesses.push_back(
          formatted("The factor is {}sqrt({}), as from a head or model size of {}.", inverse, length, length));
    } else if (length > 8 && near(n) && std::ranges::count(pair.whole.shape, length) > 0) {
      how.guesses.push_back(
          formatted("The factor is {}{}, an axis's length: check a sum against a mean.", inverse, length));
    }
  }
  if (near(std::numbers::log2e)) how.guesses.emplace_back("The factor is log2(e) or ln(2): check exp against exp2.");
  for (const auto& [limit, type] : {std::pair{127, "int8"}, {448, "e4m3fn"}, {240, "e4m3fnuz"}}) {
    if (near(limit)) how.guesses.push_back(formatted("{} is where {} ends: check a quantisation scale.", limit, type));
  }
}

template <class Group>
std::optional<explanation> try_groups(const decoded_pair& pair, std::int64_t groups, const Group& group_of,
                                      const std::string& noun, const std::string& guess) {
  if (groups < 2 || pair.size / groups < least_group) return std::nullopt;
  const std::vector<double> gains = fit_gains(pair, groups, group_of);
  const double left = left_by(pair, gains, group_of);
  if (!pair.is_noise(left) || left > 0.55 * pair.error) return std::nullopt;

  const auto [low, high] = std::ranges::minmax(gains);
  const double visible = std::max(0.1 * std::max(std::abs(low - 1), std::abs(high - 1)), 2 * left);
  std::vector<std::int64_t> off;
  for (std::int64_t group = 0; group < groups; ++group) {
    if (std::abs(gains[group] - 1) > visible) off.push_back(group);
  }
  explanation how{"scaled"};
  how.measured.push_back(
      formatted("Each {} is the reference times a factor of its own, from {:.5g} to {:.5g}.", noun, low, high));
  if (!off.empty() && std::ssize(off) * 2 <= groups) {
    how.measured.push_back(formatted("It is far from 1 only at {} of {}.", index_ranges(off), groups));
  }
  how.guesses.push_back(guess);
  how.evidence = {{"per", noun}, {"smallest_factor", low}, {"largest_factor", high}};
  return how;
}

}  // namespace

std::optional<explanation> scaled(const decoded_pair& pair) {
  const auto one_group = [](std::int64_t) { return 0; };
  const std::vector<double> gain = fit_gains(pair, 1, one_group);
  const double left = left_by(pair, gain, one_group);
  if (pair.size < 2 || left > 0.7 * pair.error || !pair.is_noise(left) || left > std::max(0.3, 0.4 * pair.error) ||
      std::abs(gain[0]) < 1e-20)
    return std::nullopt;
  // Gains that vary by row also have a mean, which explains less than they do.
  if (left > 1.5 * pair.noise && left > 0.02 * pair.error) {
    const auto row_of = [&](std::int64_t i) { return i / pair.columns; };
    if (left_by(pair, fit_gains(pair, pair.part().rows, row_of), row_of) < 0.5 * left) return std::nullopt;
  }
  explanation how{"scaled"};
  const int digits = std::clamp(3 - static_cast<int>(std::floor(std::log10(std::abs(gain[0] - 1) + 1e-9))), 4, 9);
  how.measured.push_back(formatted("The run is the reference times {:.{}g}.", gain[0], digits));
  how.evidence["factor"] = gain[0];
  guess_factor(pair, gain[0], how);
  return how;
}

std::optional<explanation> scaled_in_parts(const decoded_pair& pair) {
  std::vector<slicing> cuts = pair.slicings();
  std::ranges::stable_sort(cuts, {}, &slicing::length);
  const std::int64_t width = pair.shape.empty() ? 1 : pair.shape[pair.shape.size() - 1], height = pair.size / width;
  for (const slicing& cut : cuts) {
    const char* guess = cut.inner == width && cut.length == height
                            ? "Check a norm's epsilon, a softmax's sum or a scale per token."
                            : "Check a norm's weight or a scale per channel or head.";
    const auto slice_of = [&](std::int64_t i) { return cut.slice_of(i); };
    if (auto how = try_groups(pair, cut.length, slice_of, slice_noun(pair, cut), guess)) return how;
  }
  for (const bool square : {true, false}) {
    for (const std::int64_t length : {256, 128, 64, 32, 16}) {
      const std::int64_t rows = square ? length : 1, across = ceil_div(width, length);
      if (across < 2) continue;
      const auto block_of = [&](std::int64_t i) { return i / width / rows * across + i % width / length; };
      auto how =
          try_groups(pair, ceil_div(height, rows) * across, block_of, formatted("block of {} x {}", rows, length),
                     "Check the layout and the indexing of the block scales.");
      if (!how) continue;
      how->evidence["block"] = std::vector<std::int64_t>{rows, length};
      return how;
    }
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
