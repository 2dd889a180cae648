#include "diff/explain/summary_change.hpp"

#include <algorithm>
#include <cmath>

#include "core/format.hpp"

namespace kernelscope::diagnose {
namespace {

explanation explain_change(const summary& x, const summary& y, double size, double limit) {
  const auto near = [&](double a, double b, double scale) { return std::abs(a - b) <= limit * scale; };
  const double factor = std::copysign(std::sqrt(y.sum_of_squares / x.sum_of_squares),
                                      std::abs(x.mean) > 0.2 * size ? x.mean * y.mean : 1);
  const double range = std::max(std::abs(y.min), std::abs(y.max));
  const auto [low, high] = std::minmax({x.min * factor, x.max * factor});
  explanation how{"diffuse"};
  if ((y.zero_count - x.zero_count) * 50 > x.count) {
    how = {"unwritten",
           {formatted("The run has {} zeros in {} elements, and the reference has {}.", y.zero_count, y.count,
                      x.zero_count)}};
  } else if (near(low, y.min, 5 * range) && near(high, y.max, 5 * range) &&
             near(x.mean * factor, y.mean, size * std::abs(factor)) && std::abs(factor - 1) > 5 * limit) {
    how = {"scaled", {formatted("The run's size, mean and range are the reference's times {:.4g}.", factor)}};
    how.evidence["factor"] = factor;
  } else if (near(x.stddev, y.stddev, size) && !near(x.mean, y.mean, size)) {
    how = {"offset", {formatted("The run has the reference's spread, and its mean plus {:.4g}.", y.mean - x.mean)}};
    how.evidence["offset"] = y.mean - x.mean;
  }
  how.measured.push_back(formatted(
      "Mean {:.4g} against the reference's {:.4g}, standard deviation {:.4g} against {:.4g}, and range "
      "{} to {} against {} to {}.",
      y.mean, x.mean, y.stddev, x.stddev, to_string(y.min), to_string(y.max), to_string(x.min), to_string(x.max)));
  return how;
}

}  // namespace

explanation explain_summaries(const summary_pair& both, double limit) {
  const summary &x = both.reference, &y = both.run;
  if (x.count != y.count) {
    return {"mismatch", {formatted("The run's summary covers {} elements, and the reference's {}.", y.count, x.count)}};
  }
  if (x.nan_count == y.nan_count && x.inf_count == y.inf_count) return explain_change(x, y, both.size(), limit);
  explanation how{"nonfinite",
                  {formatted("The run has {} NaN and {} inf, and the reference has {} and {}.", y.nan_count,
                             y.inf_count, x.nan_count, x.inf_count)}};
  how.evidence = {{"nan_count", y.nan_count}, {"inf_count", y.inf_count}};
  return how;
}

}  // namespace kernelscope::diagnose
