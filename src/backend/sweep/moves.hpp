#pragma once

#include "backend/sweep/totals.hpp"

namespace kernelscope::sweep {

/// Elements whose origins are evenly spaced, from one element on. A negative origin means that they have none.
struct origin_run {
  std::int64_t origin = 0, step = 1, length = 1;
};

/// A rule for where in the reference each element of the run comes from.
struct element_move {
  /// All but the last move whole slices. The four after `shift` reorder each group of `amount` slices.
  enum class rule { shift, swapped_halves, interleaved, deinterleaved, reversed, blocks, axes };

  rule is = rule::shift;
  /// The axis that has the slices, and the elements that a step along it skips.
  std::int64_t length = 1, inner = 1;
  /// The distance of a shift, or the slices in a group or a block. Only `reversed` takes an odd group.
  std::int64_t amount = 0;
  /// The origin of each of the `length / amount` blocks.
  const std::int64_t* order = nullptr;
  /// For `axes`: the run's shape, and the step in the reference along each of its axes.
  int rank = 0;
  std::int64_t shape[max_rank] = {}, strides[max_rank] = {};

  KS_HOST_DEVICE origin_run from(std::int64_t flat) const {
    if (is == rule::axes) return along_axes(flat);
    const std::int64_t outer = inner == 1 ? flat : flat / inner, slice = outer % length;
    const origin_run slices = of_slice(slice);
    const std::int64_t origin = slices.origin < 0 ? -1 : flat + (slices.origin - slice) * inner;
    if (inner == 1) return {origin, slices.step, slices.length};
    return {origin, 1, (outer + 1) * inner - flat};
  }

 private:
  KS_HOST_DEVICE origin_run along_axes(std::int64_t flat) const {
    origin_run run{0, strides[rank - 1], 0};
    for (int axis = rank - 1; axis > 0; --axis) {
      const std::int64_t outer = flat / shape[axis], at = flat - outer * shape[axis];
      if (axis == rank - 1) run.length = shape[axis] - at;
      run.origin += at * strides[axis];
      flat = outer;
    }
    run.origin += flat * strides[0];
    return run;
  }

  KS_HOST_DEVICE origin_run of_slice(std::int64_t slice) const {
    if (is == rule::shift) {
      // What enters at the edge may be anything.
      const std::int64_t origin = slice - amount;
      if (origin < 0 || origin >= length) return {-1, 1, 1};
      return {origin, 1, length - larger(slice, origin)};
    }
    const std::int64_t group = slice / amount, start = group * amount, at = slice - start, half = amount / 2;
    const std::int64_t in_half = at < half ? at : at - half;
    switch (is) {
      case rule::swapped_halves:
        return {start + (at < half ? at + half : in_half), 1, half - in_half};
      case rule::interleaved:
        return {start + at / 2 + at % 2 * half, half, 2 - at % 2};
      case rule::deinterleaved:
        return {start + 2 * in_half + (at < half ? 0 : 1), 2, half - in_half};
      case rule::reversed:
        return {start + amount - 1 - at, -1, amount - at};
      default:
        return {order[group] * amount + at, 1, amount - at};
    }
  }
};

/// What a move needs to know of the place that an element comes from.
struct origin_values {
  enum class state : std::int32_t { none, same, moved };

  float x = 0, weight = 0;
  state is = state::none;
};

/// It reads the run only if that decides whether the place is masked.
KS_HOST_DEVICE inline origin_values origin_at(const weighed_pair& pair, std::int64_t flat) {
  const auto x = static_cast<float>(value_at(pair.reference, flat));
  if (pair.is_wide || pair.excluded != nullptr || !is_plain(pair.highest_fill, x)) {
    const element whole = pick_at(pair, flat);
    return {whole.x, whole.weight, origin_values::state::moved};
  }
  const std::int64_t row = flat / pair.columns;
  const float weight = weight_of(x, pair.summaries[row].inverse_scale, pair.squared_columns[flat - row * pair.columns]);
  return {x, weight, origin_values::state::moved};
}

/// Of the elements that a rule moves: their count, the squared error that it leaves, and the one that they had. Last
/// comes the squared error of those that it leaves in place.
struct move_term {
  static constexpr reads needs = reads::anything;
  using result = totals<4>;

  element_move move;

  KS_HOST_DEVICE static result of(const element& each, const origin_values& origin) {
    const bool has_moved = (each.is == role::ordinary) & (origin.is == origin_values::state::moved);
    const float weight = has_moved ? origin.weight : 0;
    const double left = capped((each.y - origin.x) * weight, largest_error);
    const double before = capped((each.y - each.x) * weight, largest_error);
    const double unmoved = origin.is == origin_values::state::same ? each.error : 0;
    return {{one_if(has_moved), left * left, before * before, unmoved * unmoved}, {}};
  }

  KS_HOST_DEVICE result operator()(const element& each, const weighed_pair& pair) const {
    const std::int64_t origin = move.from(each.flat).origin;
    if (origin < 0) return of(each, {});
    if (origin == each.flat) return of(each, {0, 0, origin_values::state::same});
    return of(each, origin_at(pair, origin));
  }
};

}  // namespace kernelscope::sweep
