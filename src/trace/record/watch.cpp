#include "trace/record/watch.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/decode.hpp"
#include "backend/ring/job.hpp"
#include "core/format.hpp"
#include "core/layout.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::recording {
namespace {

/// Fits the L1 cache as doubles.
constexpr std::int64_t block_elements = 2048;

}  // namespace

ring::digest digest_of(const tensor_view& tensor, std::int64_t stated_rows) {
  const std::int64_t rows = tensor.rank() == 0 ? 1 : tensor.shape()[0],
                     watched = ring::rows_to_watch(stated_rows, rows);
  if (watched == 0) return {};
  const summary all = summarize((watched == rows ? tensor : tensor.slice(0, 0, watched)).on(device::host()));
  ring::digest result;
  if (all.finite_count > 0) result = {all.min, all.max, all.sum, all.sum_of_squares};
  result.nans = all.nan_count;
  result.infinities = all.inf_count;
  result.zeros = all.zero_count;
  return result;
}

io::summary_fields summary_fields_of(const record& watched) {
  const ring::digest& digest = *watched.digest;
  const bool any_finite = digest.min <= digest.max;
  return {static_cast<double>(watched.watched_elements()),
          static_cast<double>(digest.nans),
          static_cast<double>(digest.infinities),
          static_cast<double>(digest.zeros),
          any_finite ? digest.min : std::nan(""),
          any_finite ? digest.max : std::nan(""),
          digest.sum,
          digest.sum_of_squares};
}

std::optional<alarm> find_alarm(const record& watched, double limit) {
  const ring::digest& digest = *watched.digest;
  const dtype type = watched.origin->type;
  if (!digest.raises_alarm(is_floating(type), limit)) return std::nullopt;
  const auto alarm_for = [&](double value, std::optional<dims> index) {
    const char* kind = std::isnan(value) ? "nan" : std::isinf(value) ? "inf" : "limit";
    return alarm{kind, to_string(scalar{type, encode(type, value)}), index};
  };
  const std::int64_t count = watched.values ? watched.watched_elements() : 0;
  double values[block_elements];
  for (std::int64_t first = 0; first < count; first += block_elements) {
    const std::int64_t length = std::min(block_elements, count - first);
    cpu::decode(collapse(watched.view()), first, length, values);
    for (std::int64_t i = 0; i < length; ++i) {
      if (std::isfinite(values[i]) && std::abs(values[i]) <= limit) continue;
      return alarm_for(values[i], unravel(first + i, watched.origin->shape));
    }
  }
  const double extreme = digest.max > limit ? digest.max : digest.min;
  return alarm_for(digest.nans > 0 ? NAN : digest.infinities > 0 ? INFINITY : extreme, std::nullopt);
}

std::string describe(const alarm& found, const record& kept, const std::string& stored_name, int rank, double limit) {
  std::string text = "watch mode found " + found.value;
  if (found.kind == std::string_view("limit")) text += formatted(", past the limit of {},", limit);
  text += formatted(" in {}", stored_name);
  text += found.index ? formatted(" at {}: row {}", to_string(*found.index), found.row()) : ": row unknown";
  if (kept.step >= 0) text += formatted(", step {}", kept.step);
  text += formatted(", rank {}", rank);
  if (!kept.origin->source.empty()) text += formatted(" ({})", kept.origin->source);
  return text;
}

}  // namespace kernelscope::recording
