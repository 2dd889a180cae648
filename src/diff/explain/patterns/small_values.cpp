#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> flushed(const failed_pair& pair) {
  // Noise blurs the threshold, so a tenth of the values that are zeroed may be as large as some that are kept.
  constexpr double overlap = 0.1;
  constexpr std::size_t least_count = 8;
  const auto is_zeroed = [](const element& each) { return each.y == 0 && each.x != 0; };
  std::vector<float> zeroed, kept;
  for (const element& each : pair.sample) {
    if (each.x != 0) (each.y == 0 ? zeroed : kept).push_back(std::abs(each.x));
  }
  if (std::min(zeroed.size(), kept.size()) < least_count) return std::nullopt;
  if (quantile(zeroed, 1 - overlap) >= quantile(kept, overlap)) return std::nullopt;
  const extent zeros = locate(pair, is_zeroed);
  // Rounding to a grid zeroes small values too, and leaves more than noise. Zeros that fill a box were not written.
  const double left = root_mean(std::max(pair.all.ee - zeros.all.ee, 0.0), pair.all.count);
  if (zeros.all.level() < 2 * left || !pair.is_noise(left) || zeros.count == zeros.volume) return std::nullopt;
  const auto sizes = total(pair, [&](const element& each) { return span_if(is_zeroed(each), std::abs(each.x)); });
  const double largest = sizes.highest / pair.values.prescale;
  explanation how = diffuse(pair);
  how.measured.front() = formatted("The run is zero at {} where the reference is small: {:.4g} at most.",
                                   counted(zeros.count, "element"), largest);
  how.guesses = {"Small values are flushed to zero: check a threshold, or an intermediate's range."};
  how.evidence.insert({{"flushed_count", zeros.count}, {"flushed_up_to", largest}});
  return how;
}

void note_underflow(const failed_pair& pair, explanation& how) {
  const dtype type = pair.run.type();
  const auto is_small = [&](const element& each) { return underflows(std::abs(each.x) / pair.values.prescale, type); };
  const auto term = [&](const element& each) { return std::tuple{one_if(each.x != 0), one_if(is_small(each))}; };
  const auto counts = confirm(pair, term, [](auto nonzero, auto small) { return 2 * small > nonzero; });
  if (!counts) return;
  how.evidence["underflow_count"] = std::get<1>(*counts);
  say(how, "{} of the reference's {} non-zero values lie far below {:.2g}, the smallest normal {}.",
      std::get<1>(*counts), std::get<0>(*counts), smallest_normal(type), info(type).name);
  // Probabilities are mostly tiny, and lose nothing by it.
  if (is_small(pair.worst.front())) how.guesses = {"They underflow: scale them up, or use a dtype with more range."};
}

}  // namespace kernelscope::diagnose::patterns
