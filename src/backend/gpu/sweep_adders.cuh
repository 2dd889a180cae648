#pragma once

#include <type_traits>

#include "backend/gpu/sweep_input.cuh"
#include "backend/sweep/sweeper.hpp"

// What a thread of a sweep does with its elements. Each thread has a copy of an adder. It calls `add` for elements in
// rising order, and then `finish`. Its `sum` is then added to those of the other threads.

namespace kernelscope::gpu {

/// The type that atomics take.
using atomic_word = unsigned long long;

/// Few calls raise it, so most need no atomic.
__device__ __forceinline__ void raise_word(atomic_word* word, atomic_word value) {
  if (value > *static_cast<volatile atomic_word*>(word)) atomicMax(word, value);
}

struct moment_adder {
  sweep::moments sum{};

  __device__ void add(const sweep_input& /*input*/, matrix_place /*place*/, const sweep::element& each) {
    sum += sweep::moments::if_ordinary(each);
  }
  __device__ void finish() const {}
};

/// Offers a cell its peak, unless the badness is negative. It returns the end of the band of the element `next`.
__device__ __noinline__ inline std::int64_t offer_peak(sweep::peak_grid grid, atomic_word* keys, float badness,
                                                       std::int64_t flat, std::int64_t next) {
  if (badness >= 0) {
    const sweep::peak_grid::cell cell = grid.cell_at(flat);
    raise_word(keys + cell.index, cell.key_of(badness, flat));
  }
  return grid.cell_at(next).band_end;
}

/// For the elements of one column. It also finds the peaks.
struct peak_adder {
  sweep::peak_grid grid;
  atomic_word* keys = nullptr;
  sweep::moments sum{};
  float worst = -1;
  std::int64_t worst_flat = 0, band_end = 0;

  __device__ void add(const sweep_input& /*input*/, matrix_place /*place*/, const sweep::element& each) {
    sum += sweep::moments::if_ordinary(each);
    if (each.flat >= band_end) {
      band_end = offer_peak(grid, keys, worst, worst_flat, each.flat);
      worst = -1;
    }
    if (each.badness() <= worst) return;
    worst = each.badness();
    worst_flat = each.flat;
  }
  __device__ void finish() const { offer_peak(grid, keys, worst, worst_flat, 0); }
};

/// Both start from zero, and only rise.
struct marked_ends {
  atomic_word complement_of_first = 0, after_last = 0;
};

struct mark_adder {
  sweep::mark wanted;
  std::uint64_t poison_fill = 0;
  marked_ends* ends = nullptr;
  std::int64_t sum = 0, first = 0, last = 0;

  __device__ void add(const sweep_input& input, matrix_place /*place*/, const sweep::element& each) {
    if (!wanted.takes_value(each)) return;
    if (wanted.needs_code() && !wanted.takes_code(code_at(input.pair.run, each.flat), poison_fill)) return;
    if (sum++ == 0) first = each.flat;
    last = each.flat;
  }
  __device__ void finish() const {
    if (sum == 0) return;
    raise_word(&ends->complement_of_first, ~static_cast<atomic_word>(first));
    raise_word(&ends->after_last, static_cast<atomic_word>(last) + 1);
  }

 private:
  __device__ __noinline__ static std::uint64_t code_at(const layout& values, std::int64_t flat) {
    return values.code_at(flat);
  }
};

/// Totals that start as `none`.
template <class Totals>
struct running_totals {
  Totals value = Totals::none();

  KS_HOST_DEVICE void operator+=(const running_totals& more) { value += more.value; }
};

__device__ __noinline__ inline sweep::stored_values read_any_stored(const sweep::weighed_pair& pair,
                                                                    std::int64_t flat) {
  sweep::stored_values stored{sweep::value_at(pair.reference, flat), sweep::value_at(pair.run, flat)};
  if (flat > 0) stored.previous_y = sweep::value_at(pair.run, flat - 1);
  return stored;
}

template <class Term>
__device__ __noinline__ typename Term::result apply_any_term(const Term& term, const sweep::weighed_pair& pair,
                                                             sweep::element each) {
  return term(each, pair);
}

template <class Term>
struct term_adder {
  /// A term that reads anything is in device memory, since each thread would otherwise copy it to its stack.
  std::conditional_t<Term::needs == sweep::reads::anything, const Term*, Term> term{};
  running_totals<typename Term::result> sum{};

  __device__ void add(const sweep_input& input, [[maybe_unused]] matrix_place place, const sweep::element& each) {
    if constexpr (Term::needs == sweep::reads::nothing_more) {
      sum.value += term(each);
    } else if constexpr (Term::needs == sweep::reads::stored) {
      sum.value += term(each, read_stored(input, place, each.flat));
    } else {
      sum.value += apply_any_term(*term, input.pair, each);
    }
  }
  __device__ void finish() const {}

 private:
  __device__ static sweep::stored_values read_stored(const sweep_input& input, matrix_place place, std::int64_t flat) {
    if (!input.is_matrix || place.column == 0) return read_any_stored(input.pair, flat);
    return {value_in(input.x, place), value_in(input.y, place), value_in(input.y, {place.row, place.column - 1})};
  }
};

/// The elements [first, end), whose origins lie along one row or one column. A negative row means that they have none.
struct origin_line {
  std::int64_t first = 0, end = 0;
  matrix_place start{};
  int row_step = 0, column_step = 0;
};

__device__ __noinline__ inline origin_line origins_from(const sweep::element_move& move, std::int64_t columns,
                                                        std::int64_t flat) {
  const sweep::origin_run run = move.from(flat);
  if (run.origin < 0) return {flat, flat + run.length, {-1, 0}};
  const std::int64_t row = run.origin / columns, column = run.origin - row * columns;
  origin_line line{flat, flat + 1, {row, static_cast<int>(column)}};
  // A lane meets only one element of a run that is no longer than a warp.
  if (run.length <= shuffle_width) return line;
  if (run.step > -columns && run.step < columns) {
    const auto step = static_cast<int>(run.step), room = static_cast<int>(step > 0 ? columns - 1 - column : -column);
    line.column_step = step;
    line.end = flat + sweep::smaller<std::int64_t>(run.length, room / step + 1);
  } else if (run.step % columns == 0 && run.step / columns <= INT32_MAX) {
    line.row_step = static_cast<int>(run.step / columns);
    line.end = flat + run.length;
  }
  return line;
}

__device__ __noinline__ inline sweep::origin_values read_any_origin(const sweep::weighed_pair& pair,
                                                                    std::int64_t flat) {
  return sweep::origin_at(pair, flat);
}

/// It finds origins without the divisions that `move_term` takes for each.
template <>
struct term_adder<sweep::move_term> {
  const sweep::move_term* term = nullptr;
  running_totals<sweep::move_term::result> sum{};
  origin_line line{};

  __device__ void add(const sweep_input& input, matrix_place /*place*/, const sweep::element& each) {
    if (each.flat >= line.end) line = origins_from(term->move, input.pair.columns, each.flat);
    sum.value += sweep::move_term::of(each, origin_of(input, each.flat));
  }
  __device__ void finish() const {}

 private:
  __device__ sweep::origin_values origin_of(const sweep_input& input, std::int64_t flat) const {
    using state = sweep::origin_values::state;
    if (line.start.row < 0) return {};
    const sweep::weighed_pair& pair = input.pair;
    const std::int64_t steps = flat - line.first;
    const matrix_place from{line.start.row + steps * line.row_step,
                            line.start.column + static_cast<int>(steps) * line.column_step};
    const std::int64_t origin = from.row * pair.columns + from.column;
    if (origin == flat) return {0, 0, state::same};
    const float inverse_scale = pair.summaries[from.row].inverse_scale,
                squared_column = pair.squared_columns[from.column];
    const float x = input.is_matrix ? value_in(input.x, from) : NAN;
    if (!sweep::is_plain(pair.highest_fill, x)) return read_any_origin(pair, origin);
    return {x, sweep::weight_of(x, inverse_scale, squared_column), state::moved};
  }
};

}  // namespace kernelscope::gpu
