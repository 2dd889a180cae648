#include "kernelscope/summarize.hpp"

#include <cmath>

#include "backend/placement.hpp"
#include "backend/reduce.hpp"
#include "core/format.hpp"
#include "tensor/walk.hpp"

namespace kernelscope {
namespace {

summary_state accumulate(const tensor_view& tensor, double unit, stream on) {
  if (tensor.size() == 0) return {};
  if (tensor.device().is_host()) return cpu::summarize(collapse(tensor), unit);
  const device_guard scope(tensor.device().index());
  return gpu::summarize(collapse(tensor), unit, on);
}

}  // namespace

summary summarize(const tensor_view& tensor, stream on) {
  const walk order(tensor);
  const tensor_view arranged = order.arrange(ready_to_read("summarize", tensor, on));
  summary_state state = accumulate(arranged, 1, on);
  const double unit = tensor.type() == dtype::f64 ? unit_for(state.sum_of_squares) : 1;
  if (unit != 1) state = accumulate(arranged, unit, on);

  summary result{.type = tensor.type(),
                 .shape = tensor.shape(),
                 .count = tensor.size(),
                 .finite_count = state.spread.count,
                 .nan_count = state.nan_count,
                 .inf_count = state.inf_count,
                 .zero_count = state.zero_count};
  if (result.finite_count == 0) {
    result.min = result.max = {dtype::f64, encode(dtype::f64, detail::quiet_nan())};
    result.mean = result.stddev = detail::quiet_nan();
    return result;
  }
  result.min = {tensor.type(), code_of(tensor.type(), state.min.value)};
  result.max = {tensor.type(), code_of(tensor.type(), state.max.value)};
  result.min_index = order.index_of(state.min.index);
  result.max_index = order.index_of(state.max.index);
  result.stddev = std::sqrt(state.spread.variance()) / unit;
  // The plain sum is exact for small integers, and the pivot is the better where the mean dwarfs the spread.
  const auto count = static_cast<double>(result.finite_count);
  const bool far_from_zero = std::abs(state.spread.pivot) / unit > 1024 * result.stddev;
  result.mean = (far_from_zero ? state.spread.pivot + state.spread.sum / count : state.sum / count) / unit;
  result.sum = state.sum / unit;
  result.sum_of_squares = state.sum_of_squares / unit / unit;
  return result;
}

std::string to_string(const summary& result) {
  std::string text = formatted("{} {}", to_string(result.shape), info(result.type).name);
  if (result.count == 0) return text + "  no elements";
  if (result.finite_count > 0) {
    text += formatted("  min {}  max {}  mean {:.6g}  std {:.6g}", to_string(result.min), to_string(result.max),
                      result.mean, result.stddev);
  }
  if (result.nan_count > 0) text += formatted("  nan {}", result.nan_count);
  if (result.inf_count > 0) text += formatted("  inf {}", result.inf_count);
  if (result.zero_count > 0) text += formatted("  zeros {}", result.zero_count);
  return text;
}

}  // namespace kernelscope
