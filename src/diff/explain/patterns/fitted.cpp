#include <numbers>
#include <set>

#include "diff/explain/patterns/patterns.hpp"

// The reference times a factor or plus a constant: one for the tensor, or one for each slice or block.

namespace kernelscope::diagnose::patterns {
namespace {

void guess_factor(const failed_pair& pair, double factor, double residual, explanation& how) {
  constexpr double fp8_noise = 0.01;
  if (factor < 0) how.guesses.emplace_back("A sign is flipped, or the operands of a subtraction are swapped.");
  const bool larger = std::abs(factor) > 1;
  const double ratio = larger ? std::abs(factor) : 1 / std::abs(factor);
  // A constant is rounded as the values are. With a wider tolerance, many a factor would be near something.
  const double tolerance = std::clamp(std::max(pair.noise / 2, residual / 8), 2e-4, 0.005);
  const auto guess_at = [&](double value, const std::string& text) {
    if (std::abs(ratio / value - 1) < tolerance) how.guesses.push_back(text);
  };
  const char* const inverse = larger ? "" : "1 / ";
  if (std::max(residual, pair.noise) > fp8_noise) guess_at(2, "fp8 codes in fnuz are worth half what they are in fn.");
  for (const int count : {2, 3, 4, 5, 6, 7, 8, 16, 32, 64}) {
    guess_at(count, formatted("{}{} may be the world size or the number of splits: check for a sum {}.", inverse, count,
                              larger ? "done twice, or in place of a mean" : "left out, or for a mean"));
  }
  std::set<std::int64_t> lengths(pair.shape.begin(), pair.shape.end());
  for (const std::int64_t n : lengths) {
    if (n > 8) guess_at(n, formatted("{}{} is an axis's length: check a sum against a mean.", inverse, n));
  }
  for (const std::int64_t head : {16, 32, 48, 64, 80, 96, 112, 128, 192, 256}) {
    if (pair.width % head == 0) lengths.insert(head);
  }
  for (const std::int64_t n : lengths) {
    if (n >= 8) guess_at(std::sqrt(n), formatted("The factor is {0}sqrt({1}), as from a size of {1}.", inverse, n));
  }
  guess_at(std::numbers::log2e, "The factor is log2(e) or ln(2): check exp against exp2.");
  for (const auto& [limit, type] : {std::pair{127, "int8"}, {448, "e4m3fn"}, {240, "e4m3fnuz"}})
    guess_at(limit, formatted("{} is where {} ends: check a quantisation scale.", limit, type));
}

void describe_whole(const failed_pair& pair, const group_fit& fit, explanation& how) {
  const double value = fit.lowest;
  if (fit.is_gain) {
    const int digits = std::clamp(3 - static_cast<int>(std::floor(std::log10(std::abs(value - 1) + 1e-16))), 4, 16);
    say(how, "The run is the reference times {:.{}g}.", value, digits);
    how.evidence["factor"] = value;
    return guess_factor(pair, value, fit.residual, how);
  }
  say(how, "The run is the reference plus {:.4g}.", value / pair.prescale());
  how.evidence["offset"] = value / pair.prescale();
  how.guesses = {"Check a zero point, or what an accumulator starts from."};
}

void describe_groups(const failed_pair& pair, const group_fit& fit, explanation& how) {
  const std::string name = fit.is_gain ? "factor" : "offset";
  const double unit = fit.is_gain ? 1 : pair.prescale();
  const double low = fit.lowest / unit, high = fit.highest / unit;
  const std::string noun = fit.cut ? slice_noun(pair, *fit.cut) : formatted("block of {} x {}", fit.rows, fit.columns);
  say(how, "Each {} is {}the reference {} of its own, from {:.5g} to {:.5g}.", noun,
      pair.is_noise(fit.residual) ? "" : "roughly ", fit.is_gain ? "times a factor" : "plus a constant", low, high);
  how.evidence = {{"per", noun}, {"smallest_" + name, low}, {"largest_" + name, high}};
  if (!fit.cut) how.evidence["block"] = indices{fit.rows, fit.columns};
  if (std::ssize(fit.off) * 4 > fit.groups) return;
  say(how, "It stands out of the noise only at {} of {}.", index_ranges(fit.off), fit.groups);
  how.evidence["groups"] = fit.off;
}

const char* guess_for_groups(const failed_pair& pair, const group_fit& fit) {
  const bool per_row = fit.cut && fit.cut->inner == pair.width;
  if (fit.is_gain && !fit.cut) return "Check the layout and the indexing of the block scales.";
  if (fit.is_gain && per_row) return "Check a norm's epsilon, a softmax's sum or a scale per token.";
  if (fit.is_gain) return "Check a norm's weight or a scale per channel or head.";
  if (!fit.cut || per_row) return "Check a zero point: its error is proportional to the sum of a row's inputs.";
  // Rounded weights shift each column too, by what they do to the input's mean. But they also leave as much of the
  // error as the rows vary about their mean, and a bias leaves only noise.
  indices below;
  for (const element& each : pair.probes) below.push_back((each.flat + pair.width) % pair.size);
  const std::vector<element> next_rows = pair.at(below);
  double changes = 0, sizes = 0;
  for (std::size_t i = 0; i < below.size(); ++i) {
    const double weight = pair.probes[i].weight, x = pair.probes[i].x * weight, next = next_rows[i].x * weight;
    changes += squared(x - next);
    sizes += x * x + next * next;
  }
  const bool is_bias = pair.is_noise(fit.residual) && 2 * fit.residual < pair.error() * std::sqrt(changes / sizes);
  return is_bias ? "A bias is missing, added twice, or added on every rank." : nullptr;
}

}  // namespace

std::optional<explanation> fitted(const failed_pair& pair) {
  const std::optional<group_fit> fit = fit_groups(pair);
  if (!fit) return std::nullopt;
  explanation how{fit->is_gain ? "scaled" : "offset"};
  (fit->groups == 1 ? describe_whole : describe_groups)(pair, *fit, how);
  add_residual(how, pair, fit->residual);
  if (fit->groups == 1) return how;
  // Offsets in a few blocks are better told by where they lie.
  const bool is_local = !fit->is_gain && !fit->cut && how.evidence.contains("groups");
  if (std::optional<explanation> local = is_local ? region(pair) : std::nullopt) {
    local->measured.insert(local->measured.begin() + 1, how.measured.begin(), how.measured.end());
    local->evidence.merge(how.evidence);
    return local;
  }
  if (const char* const text = guess_for_groups(pair, *fit)) how.guesses = {text};
  return how;
}

}  // namespace kernelscope::diagnose::patterns
