#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> shifted(const decoded_pair& pair) {
  std::vector<slicing> cuts = pair.slicings();
  if (cuts.size() > 1) cuts.push_back({slicing::no_axis, pair.size, 1});
  for (const std::int64_t distance : {1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128}) {
    for (const slicing& cut : cuts) {
      // A shift by half is a swap of halves.
      if (2 * distance >= cut.length) continue;
      for (const std::int64_t step : {distance, -distance}) {
        // What enters at the edge may be anything.
        const auto source = [&](std::int64_t i) {
          const std::int64_t from = cut.slice_of(i) - step;
          return from < 0 || from >= cut.length ? -1 : i - step * cut.inner;
        };
        if (!pair.is_moved(source)) continue;
        const std::string noun = cut.length == pair.size ? "element" : slice_noun(pair, cut);
        explanation how{"shifted"};
        how.measured.push_back(formatted("The run holds the reference's values {} {}: run[i] = reference[i {} {}].",
                                         counted(distance, noun), step > 0 ? "late" : "early", step > 0 ? '-' : '+',
                                         distance));
        how.guesses.emplace_back("An index, a pointer offset or a cache position is off.");
        how.evidence["shift"] = step;
        if (cut.axis != slicing::no_axis) how.evidence["axis"] = std::int64_t{cut.axis};
        return how;
      }
    }
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
