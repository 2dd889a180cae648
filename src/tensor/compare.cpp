#include "kernelscope/compare.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "backend/host_pieces.hpp"
#include "backend/placement.hpp"
#include "backend/reduce.hpp"
#include "core/format.hpp"
#include "tensor/tolerance.hpp"
#include "tensor/walk.hpp"

namespace kernelscope {
namespace {

/// When the two sides are in different places, device memory comes to the host in pieces of this many elements.
constexpr std::int64_t piece_length = std::int64_t{1} << 22;

/// One side of a comparison that runs on the host.
class host_side {
 public:
  host_side(const tensor_view& tensor, stream on) : elements_(collapse(tensor)), where_(tensor.device()), on_(on) {
    if (where_.is_gpu()) pieces_.emplace(tensor, piece_length, on);
  }

  double typical_magnitude() const {
    if (where_.is_host()) return cpu::typical_magnitude(elements_);
    const device_guard scope(where_.index());
    return gpu::typical_magnitude(elements_, on_);
  }

  cpu::part from(std::int64_t first) {
    return pieces_ ? cpu::part{collapse(pieces_->from(first)), 0} : cpu::part{elements_, first};
  }

 private:
  layout elements_;
  device where_;
  stream on_;
  std::optional<host_pieces> pieces_;
};

gpu::scaled_comparison accumulate(const tensor_view& reference, const tensor_view& run, const match_rule& rule,
                                  stream on) {
  if (reference.size() == 0) return {};
  if (reference.device().is_gpu() && reference.device() == run.device()) {
    const device_guard scope(run.device().index());
    return gpu::compare(collapse(reference, run), rule, on);
  }
  // A stream belongs to one device. With two, it is the run's, and the reference is read on its own null stream.
  host_side x(reference, run.device().is_gpu() ? stream() : on), y(run, on);
  gpu::scaled_comparison result{{}, rule.atol_per_scale == 0 ? 0 : x.typical_magnitude()};
  const std::int64_t length = reference.device() == run.device() ? reference.size() : piece_length;
  for (std::int64_t first = 0; first < reference.size(); first += length) {
    const std::int64_t count = std::min(length, reference.size() - first);
    result.state.merge(cpu::compare(x.from(first), y.from(first), count, first, rule.at_scale(result.scale)));
  }
  return result;
}

double cosine_of(const error_sums& sums) {
  const double x = std::sqrt(sums.reference_squares), y = std::sqrt(sums.run_squares);
  if (x == 0 || y == 0) return x == y ? 1 : 0;
  const double direct = sums.products / x / y;
  // Near 1, the distance from 1 is what matters, and the error's own sum gives it to many more digits.
  const bool close = sums.error_squares < 0.01 * sums.reference_squares;
  return std::clamp(close ? 1 - (sums.error_squares - (x - y) * (x - y)) / (2 * x * y) : direct, -1.0, 1.0);
}

/// A code of 8 bits or fewer equals the poison by chance too often to prove anything, unless most mismatches hold it.
std::int64_t unwritten_count(const comparison_state& state, dtype run) {
  constexpr std::int64_t least_for_narrow_types = 4;
  if (run == dtype::boolean) return 0;
  const bool convincing =
      state.poisoned_count >= least_for_narrow_types && 2 * state.poisoned_count > state.mismatch_count;
  return info(run).bits > 8 || convincing ? state.poisoned_count : 0;
}

}  // namespace

comparison compare(const tensor_view& reference, const tensor_view& run, const tolerance& limits, stream on) {
  if (reference.shape() != run.shape()) {
    fail("compare", "the reference has shape {} and the run {}; expected one shape", to_string(reference.shape()),
         to_string(run.shape()));
  }
  auto [rule, relative_l2_limit] = settle(limits, reference.type(), run.type());
  const walk order(reference);
  const tensor_view x = order.arrange(ready_to_read("compare", reference, on));
  const tensor_view y = order.arrange(ready_to_read("compare", run, on));
  gpu::scaled_comparison found = accumulate(x, y, rule, on);
  if (x.type() == dtype::f64 || y.type() == dtype::f64) {
    rule.unit = unit_for(found.state.sums.reference_squares + found.state.sums.run_squares);
    if (rule.unit != 1) found = accumulate(x, y, rule, on);
  }

  const auto describe = [&](double error, const element_pair& pair) -> worst_element {
    if (pair.index < 0) return {};
    return {error,
            order.index_of(pair.index),
            {x.type(), code_of(x.type(), pair.reference)},
            {y.type(), code_of(y.type(), pair.run)}};
  };
  const comparison_state& state = found.state;
  const error_sums& sums = state.sums;
  const auto finite_count = static_cast<double>(std::max<std::int64_t>(state.finite_count, 1));
  return {
      .reference_type = x.type(),
      .run_type = y.type(),
      .shape = reference.shape(),
      .count = reference.size(),
      .mismatch_count = state.mismatch_count,
      .nonfinite_count = state.nonfinite_count,
      .unwritten_count = unwritten_count(state, y.type()),
      .first_mismatch = describe(state.first_mismatch.error(), state.first_mismatch),
      .max_absolute = describe(state.absolute.error, state.absolute.at),
      .max_relative = describe(state.relative.error, state.relative.at),
      .max_ulp = describe(state.ulp.error, state.ulp.at),
      .mse = sums.error_squares / finite_count / rule.unit / rule.unit,
      .relative_l2 = sums.error_squares == 0 ? 0 : std::sqrt(sums.error_squares) / std::sqrt(sums.reference_squares),
      .cosine = cosine_of(sums),
      .rtol = rule.rtol,
      .atol = rule.at_scale(found.scale).atol,
      .relative_l2_limit = relative_l2_limit};
}

}  // namespace kernelscope
