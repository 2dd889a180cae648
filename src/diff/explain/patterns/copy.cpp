#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

void note_copy(const decoded_pair& pair, explanation& how) {
  constexpr std::size_t least_samples = 8, most_samples = 256;
  if (pair.is_cropped() || pair.context.earlier.empty() || how.pattern == "unwritten") return;
  // Only wrong elements count, so that a stale tile is found too.
  std::vector<std::int64_t> wrong;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (std::abs(pair.error_at(i)) > 8 * pair.noise) wrong.push_back(i);
  }
  if (wrong.size() < least_samples) return;
  const std::vector<std::int64_t> samples = scattered(std::ssize(wrong), most_samples);
  const dtype type = pair.run.type();
  for (const earlier_tensor& earlier : pair.context.earlier) {
    const loaded_tensor loaded = earlier.read();
    const layout values = collapse(loaded.view);
    const auto same = std::ranges::count_if(samples, [&](std::int64_t sample) {
      const std::int64_t i = wrong[sample];
      return decode(type, encode(type, decode(values.type, values.code_at(i)))) == pair.run_at(i);
    });
    if (same * 20 < std::ssize(samples) * 19) continue;
    how.measured.push_back(formatted("The wrong values are a copy of the run's {}.", earlier.name));
    how.guesses.insert(how.guesses.begin(), "An operation was skipped, or a buffer was reused before it was written.");
    how.evidence["copy_of"] = earlier.name;
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
