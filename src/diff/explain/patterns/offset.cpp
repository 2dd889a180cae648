#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> offset(const decoded_pair& pair) {
  // Smaller slices would fit any error.
  constexpr std::int64_t least_slice = 4;
  std::vector<slicing> cuts = pair.slicings();
  cuts.push_back({slicing::no_axis, 1, 1});
  std::ranges::stable_sort(cuts, {}, &slicing::length);
  for (const slicing& cut : cuts) {
    if (pair.size / cut.length < least_slice) continue;
    std::vector<double> means(cut.length), weights(cut.length);
    for (std::int64_t i = 0; i < pair.size; ++i) {
      means[cut.slice_of(i)] += static_cast<double>(pair.error_at(i)) * pair.weight[i];
      weights[cut.slice_of(i)] += std::pow(pair.weight[i], 2);
    }
    for (std::int64_t slice = 0; slice < cut.length; ++slice) means[slice] /= weights[slice];
    const double left = pair.misfit([&](std::int64_t i) { return pair.x[i] + means[cut.slice_of(i)]; });
    if (!pair.is_noise(left) || left > (cut.length == 1 ? 0.7 : 0.55) * pair.error) continue;

    explanation how{"offset"};
    const double low = std::ranges::min(means) / pair.part().prescale,
                 high = std::ranges::max(means) / pair.part().prescale;
    if (cut.length == 1) {
      how.measured.push_back(formatted("The run is the reference plus {:.4g}.", low));
      how.guesses.emplace_back("Check a zero point, or what an accumulator starts from.");
      how.evidence["offset"] = low;
    } else {
      how.measured.push_back(formatted("Each {} is the reference plus a constant of its own, from {:.4g} to {:.4g}.",
                                       slice_noun(pair, cut), low, high));
      how.guesses.emplace_back("A bias is missing, added twice, or added on every rank.");
      how.evidence = {{"per", slice_noun(pair, cut)}, {"smallest_offset", low}, {"largest_offset", high}};
    }
    return how;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
