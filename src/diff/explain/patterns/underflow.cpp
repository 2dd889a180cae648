#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/precision.hpp"

// Values that are too small for the run's dtype.

namespace kernelscope::diagnose::patterns {

void note_underflow(const decoded_pair& pair, explanation& how) {
  const dtype type = pair.run.type();
  const auto nonzero = pair.size - std::ranges::count(pair.x, 0.0F);
  const auto small = std::ranges::count_if(
      pair.x, [&](float value) { return underflows(std::abs(value) / pair.part().prescale, type); });
  if (2 * small <= nonzero) return;
  how.evidence["underflow_count"] = std::int64_t{small};
  how.measured.push_back(
      formatted("{} of the reference's {} non-zero values lie far below {:.2g}, the smallest normal {}.", small,
                nonzero, smallest_normal(type), info(type).name));
  how.guesses.insert(how.guesses.begin(), "They underflow: scale them up, or keep them in a dtype with more range.");
}

}  // namespace kernelscope::diagnose::patterns
