#include "report/units.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "core/format.hpp"

namespace kernelscope::report {
namespace {

std::string with_unit(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  // Half a digit early, so that 999.7 becomes 1.00 of the next unit.
  for (; value >= step - 0.5 && unit + 1 != units.end(); ++unit) value /= step;
  return figure_text(value) + " " + *unit;
}

}  // namespace

std::string figure_text(double value) {
  if (value == 0 || !std::isfinite(value)) return formatted("{}", value);
  const int leading_digit = static_cast<int>(std::floor(std::log10(std::abs(value) / 0.9995)));
  return formatted("{:.{}f}", value, std::clamp(2 - leading_digit, 0, 6));
}

std::string duration_text(double seconds) { return with_unit(seconds * 1e9, 1000, {"ns", "us", "ms", "s"}); }

std::string rate_text(double per_second, const char* unit) {
  return with_unit(per_second, 1000, {"", "k", "M", "G", "T", "P"}) + unit + "/s";
}

std::string size_text(std::size_t bytes) {
  if (bytes < 1024) return formatted("{} B", bytes);
  return with_unit(static_cast<double>(bytes) / 1024, 1024, {"KiB", "MiB", "GiB", "TiB"});
}

std::string device_text(device where) { return where.is_gpu() ? formatted("gpu {}", where.index()) : "cpu"; }

}  // namespace kernelscope::report
