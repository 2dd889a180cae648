#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> flushed(const failed_pair& pair) {
  // Noise blurs the threshold, so a tenth of the values that are zeroed may be as large as some that are kept.
  constexpr double overlap = 0.1;
  constexpr std::size_t least_count = 8;
  std::vector<float> zeroed, kept;
  for (const element& each : pair.sample) {
    if (each.x != 0) (each.y == 0 ? zeroed : kept).push_back(std::abs(each.x));
  }
  if (std::min(zeroed.size(), kept.size()) < least_count) return std::nullopt;
  if (quantile(zeroed, 1 - overlap) >= quantile(kept, overlap)) return std::nullopt;
  const auto [sums, sizes] = pair.sweeper->total(sweep::zeroed_term{});
  const auto [count, squares] = sums;
  // Rounding to a grid zeroes small values too, and leaves more than noise. Zeros that fill a box were not written.
  const double left = root_mean(std::max(pair.sums.all.ee - squares, 0.0), pair.sums.all.count);
  if (root_mean(squares, count) < 2 * left || !pair.is_noise(left)) return std::nullopt;
  const extent zeros = locate(pair, {.run = mark::zero_for_nonzero});
  if (zeros.count == zeros.volume) return std::nullopt;
  const double largest = sizes[0] / pair.prescale();
  explanation how = diffuse(pair);
  how.measured.front() = formatted("The run is zero at {} where the reference is small: {:.4g} at most.",
                                   counted(zeros.count, "element"), largest);
  how.guesses = {"Small values are flushed to zero: check a threshold, or an intermediate's range."};
  how.evidence.insert({{"flushed_count", zeros.count}, {"flushed_up_to", largest}});
  return how;
}

void note_underflow(const failed_pair& pair, explanation& how) {
  // Below this share of the smallest normal value, more than three bits are lost.
  constexpr double underflow_share = 0.125;
  const dtype type = pair.run_type();
  const double limit =
      std::min<double>(smallest_normal(type) * underflow_share * pair.prescale(), sweep::largest_value);
  const sweep::underflow_term term{static_cast<float>(limit)};
  const auto are_mostly_small = [](const auto& counts) { return 2 * counts.sums[1] > counts.sums[0]; };
  const auto counts = confirm(pair, term, sum_over(pair.probes, term), are_mostly_small);
  if (!counts) return;
  const auto nonzero = static_cast<std::int64_t>(counts->sums[0]), small = static_cast<std::int64_t>(counts->sums[1]);
  how.evidence["underflow_count"] = small;
  say(how, "{} of the reference's {} non-zero values lie far below {:.2g}, the smallest normal {}.", small, nonzero,
      smallest_normal(type), info(type).name);
  // Probabilities are mostly tiny, and lose nothing by it.
  if (term.is_small(pair.worst.front()))
    how.guesses = {"They underflow: scale them up, or use a dtype with more range."};
}

}  // namespace kernelscope::diagnose::patterns
