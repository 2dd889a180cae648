#include "core/text.hpp"
#include "kernelscope/benchmark.hpp"
#include "report/json_object.hpp"
#include "report/units.hpp"

namespace kernelscope {
namespace {

const char* name_of(cache_state cache) { return cache == cache_state::cold ? "cold" : "warm"; }
const char* name_of(roofline_side side) { return side == roofline_side::memory ? "memory" : "compute"; }

report::json_object timing_json(const timing& result) {
  return report::json_object()
      .add("where", report::device_text(result.where))
      .add("cache", name_of(result.cache))
      .add("samples", result.samples)
      .add("median", result.median)
      .add("median_low", result.median_low)
      .add("median_high", result.median_high)
      .add("spread", result.spread)
      .add("min", result.min)
      .add("max", result.max)
      .add("stable", result.stable)
      .add("throttled", result.throttled)
      .add("flops_per_second", result.flops_per_second)
      .add("bytes_per_second", result.bytes_per_second)
      .add("roofline_share", result.roofline_share)
      .add("bound_by", result.bound_by ? std::optional(name_of(*result.bound_by)) : std::nullopt)
      .add("warnings", result.warnings);
}

}  // namespace

std::string to_string(const timing& result) {
  std::string text =
      formatted("{} median, spread {} ({}, {} {}, {})", report::duration_text(result.median),
                report::duration_text(result.spread), report::device_text(result.where), name_of(result.cache),
                result.where.is_gpu() ? "L2" : "caches", counted(result.samples, "sample"));
  std::string rates;
  const auto add = [&rates](const std::string& part) { rates += (rates.empty() ? "\n  " : ", ") + part; };
  if (result.flops_per_second) add(report::rate_text(*result.flops_per_second, "FLOP"));
  if (result.bytes_per_second) add(report::rate_text(*result.bytes_per_second, "B"));
  if (result.roofline_share && result.bound_by) {
    add(formatted("{}% of the roofline, bound by {}", report::figure_text(100 * *result.roofline_share),
                  name_of(*result.bound_by)));
  }
  text += rates;
  for (const std::string& warning : result.warnings) text += "\n  warning: " + warning;
  return text;
}

std::string to_string(const timing_pair& result) {
  const char* verdict = result.speedup_low > 1    ? "the candidate is faster"
                        : result.speedup_high < 1 ? "the candidate is slower"
                                                  : "no clear difference";
  return formatted("baseline:  {}\ncandidate: {}\nspeedup {:.4g} (95% interval {:.4g} to {:.4g}): {}",
                   to_string(result.baseline), to_string(result.candidate), result.speedup, result.speedup_low,
                   result.speedup_high, verdict);
}

std::string to_json(const timing& result) { return timing_json(result).text(); }

std::string to_json(const timing_pair& result) {
  return report::json_object()
      .add("baseline", timing_json(result.baseline))
      .add("candidate", timing_json(result.candidate))
      .add("speedup", result.speedup)
      .add("speedup_low", result.speedup_low)
      .add("speedup_high", result.speedup_high)
      .text();
}

}  // namespace kernelscope
