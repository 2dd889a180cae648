#include <cmath>

#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/compare.hpp"

namespace kernelscope {
namespace {

std::string verdict(const comparison& result) {
  if (result.count == 0) return "FAILED: there are no elements to compare";
  if (result.ok()) return "OK: " + counted(result.count, "element") + (result.count == 1 ? " matches" : " match");
  if (result.mismatch_count == 0) {
    return formatted("FAILED: no single element is far off, but the relative L2 error {:.3g} is above {:.3g}",
                     result.relative_l2, result.relative_l2_limit);
  }
  std::string text =
      formatted("FAILED: mismatches in {} of {} ({:.3g}%)", result.mismatch_count, counted(result.count, "element"),
                100.0 * static_cast<double>(result.mismatch_count) / static_cast<double>(result.count));
  if (result.unwritten_count > 0) text += formatted(", {} never written", result.unwritten_count);
  // The poison of a wide float is itself a NaN.
  const bool poison_is_nan = is_floating(result.run_type) && info(result.run_type).bits > 8;
  const std::int64_t nonfinite = result.nonfinite_count - (poison_is_nan ? result.unwritten_count : 0);
  if (nonfinite > 0) text += formatted(", {} with NaN or infinity", nonfinite);
  return text;
}

std::string place(const worst_element& element) {
  return formatted("at {}: reference {}, run {}", to_string(element.index), to_string(element.reference),
                   to_string(element.run));
}

}  // namespace

std::string to_string(const comparison& result) {
  std::string text =
      formatted("{}\n  {} {} against {}, rtol {:.3g}, atol {:.3g}", verdict(result), to_string(result.shape),
                info(result.run_type).name, info(result.reference_type).name, result.rtol, result.atol);
  if (result.mismatch_count > 0) text += "\n  first mismatch          " + place(result.first_mismatch);
  if (result.max_absolute.error == 0) return text;
  const auto add = [&](const char* name, const worst_element& element) {
    text += formatted("\n  {:<13}{:<10.4g} {}", name, element.error, place(element));
  };
  add("max absolute", result.max_absolute);
  add("max relative", result.max_relative);
  add("max ULP", result.max_ulp);
  return text +
         formatted("\n  relative L2 {:.4g}, MSE {:.4g}, cosine {:.9g}", result.relative_l2, result.mse, result.cosine);
}

}  // namespace kernelscope
