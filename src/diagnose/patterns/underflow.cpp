#include "core/format.hpp"
#include "diagnose/patterns/patterns.hpp"

// Values that are too small for the run's dtype.

namespace kernelscope::diagnose::patterns {

void note_underflow(const specimen& pair, explanation& how) {
  const dtype type = pair.run.type();
  if (!is_floating(type)) return;
  const double smallest_normal = std::ldexp(1.0, 1 - info(type).bias);
  // Down to here, a subnormal still has all but three of its bits.
  const double coarse = smallest_normal / 8 * pair.part().prescale;
  const auto nonzero = pair.size - std::ranges::count(pair.x, 0.0F);
  const auto small = std::ranges::count_if(pair.x, [&](float value) { return value != 0 && std::abs(value) < coarse; });
  if (2 * small <= nonzero) return;
  how.evidence["underflow_count"] = std::int64_t{small};
  how.measured.push_back(
      formatted("{} of the reference's {} non-zero values lie far below {:.2g}, the smallest normal {}.", small,
                nonzero, smallest_normal, info(type).name));
  how.guesses.insert(how.guesses.begin(), "They underflow: scale them up, or keep them in a dtype with more range.");
}

}  // namespace kernelscope::diagnose::patterns
