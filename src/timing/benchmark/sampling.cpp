#include "timing/benchmark/sampling.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "timing/benchmark/statistics.hpp"

namespace kernelscope::benchmarking {
namespace {

/// A few samples in a row can agree by chance, or because a disturbance outlasts them.
constexpr std::size_t samples_before_stable = 20;
constexpr double seconds_before_stable = 0.05;
constexpr std::size_t most_samples = 1'000'000;
/// Stands in for a time that the calibration took to zero or below, so that ratios and rates stay finite.
constexpr double shortest_time = 1e-12;

class series {
 public:
  explicit series(stopwatch& watch) : watch_(watch) {}

  double take(bool interrupted) { return samples_.emplace_back(std::max(watch_.sample(interrupted), shortest_time)); }

  bool is_stable(double uncertainty) const {
    const distribution found = distribution_of(samples_);
    const double doubt = std::max(found.median - found.median_low, found.median_high - found.median);
    return doubt <= std::max(uncertainty * found.median, watch_.resolution());
  }

  timing result(double uncertainty) const {
    const distribution found = distribution_of(samples_);
    timing made;
    made.samples = static_cast<std::int64_t>(samples_.size());
    made.median = found.median;
    made.median_low = std::max(0.0, std::min(found.median_low, found.median - watch_.resolution()));
    made.median_high = std::max(found.median_high, found.median + watch_.resolution());
    made.spread = found.upper_quartile - found.lower_quartile;
    made.min = found.min;
    made.max = found.max;
    made.stable = is_stable(uncertainty);
    watch_.label(made);
    if (!made.stable) {
      const double doubt = std::max(found.median - found.median_low, found.median_high - found.median);
      made.warnings.push_back(
          formatted("not stable: the median is known only to {:.1f}%; raise max_seconds", 100 * doubt / found.median));
    }
    return made;
  }

 private:
  stopwatch& watch_;
  std::vector<double> samples_;
};

void repeat(const std::function<void()>& round, const std::function<bool()>& is_stable, double max_seconds,
            const std::function<double()>& clock) {
  const double start = clock();
  std::size_t next_test = samples_before_stable;
  for (std::size_t rounds = 1; rounds <= most_samples; ++rounds) {
    round();
    const double elapsed = clock() - start;
    if (rounds >= fewest_samples && elapsed >= max_seconds) return;
    if (rounds < next_test || elapsed < seconds_before_stable) continue;
    if (is_stable()) return;
    // Each test sorts the samples, and is one more chance to stop on a fluke.
    next_test = rounds + rounds / 2;
  }
}

}  // namespace

timing sample_until_stable(stopwatch& watch, const benchmark_options& options, const std::function<double()>& clock) {
  series times(watch);
  repeat([&] { times.take(false); }, [&] { return times.is_stable(options.uncertainty); }, options.max_seconds, clock);
  return times.result(options.uncertainty);
}

timing_pair sample_in_turn(stopwatch& baseline, stopwatch& candidate, const benchmark_options& options,
                           const std::function<double()>& clock) {
  series baseline_times(baseline), candidate_times(candidate);
  std::vector<double> ratios;
  const auto round = [&] {
    // They take turns at going first, so that a steady drift favours neither.
    const bool baseline_first = ratios.size() % 2 == 0;
    const double first = (baseline_first ? baseline_times : candidate_times).take(true);
    const double second = (baseline_first ? candidate_times : baseline_times).take(true);
    ratios.push_back(baseline_first ? first / second : second / first);
  };
  const auto is_stable = [&] {
    return baseline_times.is_stable(options.uncertainty) && candidate_times.is_stable(options.uncertainty);
  };
  repeat(round, is_stable, options.max_seconds, clock);

  timing_pair pair{baseline_times.result(options.uncertainty), candidate_times.result(options.uncertainty)};
  const distribution found = distribution_of(ratios);
  const double margin =
      1 + baseline.resolution() / pair.baseline.median + candidate.resolution() / pair.candidate.median;
  pair.speedup = found.median;
  pair.speedup_low = std::min(found.median_low, found.median / margin);
  pair.speedup_high = std::max(found.median_high, found.median * margin);
  return pair;
}

}  // namespace kernelscope::benchmarking
