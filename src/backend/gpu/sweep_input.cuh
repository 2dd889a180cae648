#pragma once

#include "backend/gpu/block_merge.cuh"
#include "backend/sweep/selector.hpp"

// How the kernels of a sweep read their elements.

namespace kernelscope::gpu {

/// A tensor of aligned elements of up to 32 bits, with one step between its rows and one between its columns.
struct matrix_side {
  const unsigned char* data = nullptr;
  /// In bytes.
  int row_step = 0, column_step = 0;
  int bits = 0;
  dtype type = dtype::f32;
  /// The value of each code of 8 bits.
  const float* table = nullptr;
};

struct sweep_input {
  sweep::weighed_pair pair;
  /// Whether the pair is not wide, and `x` and `y` describe it.
  bool is_matrix = false;
  matrix_side x, y;
  sweep::selector among;
  /// Of each row. Null if all is selected.
  const sweep::selector::state* states = nullptr;
};

/// A thread asks for so many elements before it looks at one, to keep the memory busy.
inline constexpr int sweep_batch = 4;

/// The general ways are not inlined, which keeps the loops small and the build short.
__device__ __noinline__ inline sweep::element_values read_any_values(const sweep::weighed_pair& pair,
                                                                     std::int64_t flat) {
  return sweep::values_of(pair, flat, sweep::value_at(pair.reference, flat), sweep::value_at(pair.run, flat));
}

__device__ __noinline__ inline bool is_selected(const sweep_input& input, std::int64_t row, int column) {
  sweep::selector::state known = input.states[row];
  if ((known & sweep::selector::varies) != 0) known = input.among.state_of(row * input.pair.columns + column, 1);
  return input.among.takes(known, column);
}

template <class Code, int Count>
__device__ __forceinline__ void load_as(const unsigned char* first, int step, std::uint32_t (&codes)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) codes[i] = *reinterpret_cast<const Code*>(first + std::int64_t{step} * i);
}

template <int Count>
__device__ __forceinline__ void load_codes(int bits, const unsigned char* first, int step,
                                           std::uint32_t (&codes)[Count]) {
  if (bits == 16) return load_as<std::uint16_t>(first, step, codes);
  if (bits == 32) return load_as<std::uint32_t>(first, step, codes);
  load_as<std::uint8_t>(first, step, codes);
}

template <int Count>
__device__ __forceinline__ void decode_codes(const matrix_side& side, const std::uint32_t (&codes)[Count],
                                             float (&values)[Count]) {
  const auto each = [&](auto value_of) {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = value_of(codes[i]);
  };
  if (side.type == dtype::bf16) return each([](std::uint32_t code) { return sweep::value_of_bf16(code); });
  if (side.type == dtype::f32) return each([](std::uint32_t code) { return __uint_as_float(code); });
  if (side.type == dtype::f16) return each([](std::uint32_t code) { return sweep::value_of_f16(code); });
  each([&](std::uint32_t code) { return side.table[code]; });
}

struct matrix_place {
  std::int64_t row;
  int column;

  __device__ const unsigned char* in(const matrix_side& side) const {
    return side.data + row * side.row_step + std::int64_t{column} * side.column_step;
  }
};

__device__ __forceinline__ float value_in(const matrix_side& side, matrix_place place) {
  std::uint32_t code[1];
  float value[1];
  load_codes(side.bits, place.in(side), 0, code);
  decode_codes(side, code, value);
  return value[0];
}

/// A thread's way through a tensor, by so many rows and columns at a step. It reads a batch of elements at a time.
template <int Rows, int Columns>
class walker {
 public:
  /// Unless `selects` is set, all its elements must be selected.
  __device__ walker(const sweep_input& input, matrix_place from, bool selects)
      : input_(input), place_(from), x_(from.in(input.x)), y_(from.in(input.y)), selects_(selects) {}

  /// Calls `visit(place, values)` for those of the next `count` elements that are selected.
  template <class Visit>
  __device__ __forceinline__ void walk(int count, const Visit& visit) {
#pragma unroll 1
    while (count > 0) {
      // The last few go one by one, each as a batch that stays on the spot.
      const int stride = count >= sweep_batch ? 1 : 0, length = count >= sweep_batch ? sweep_batch : 1;
      const share selected = selects_ ? share_selected(stride) : share::all;
      if (selected != share::none) visit_batch(stride, length, selected, visit);
      place_ = after(length);
      x_ += std::int64_t{step_in(input_.x)} * length;
      y_ += std::int64_t{step_in(input_.y)} * length;
      count -= length;
    }
  }

 private:
  enum class share { none, some, all };

  __device__ static int step_in(const matrix_side& side) { return Rows * side.row_step + Columns * side.column_step; }
  __device__ matrix_place after(int steps) const {
    return {place_.row + steps * Rows, place_.column + steps * Columns};
  }

  __device__ __forceinline__ share share_selected(int stride) const {
    int all_states = 0, count = 0;
#pragma unroll
    for (int i = 0; i < sweep_batch; ++i) {
      const matrix_place place = after(i * stride);
      const sweep::selector::state known = input_.states[place.row];
      all_states |= known;
      count += input_.among.takes(known, place.column) ? 1 : 0;
    }
    if ((all_states & sweep::selector::varies) != 0) return share::some;
    if (count == 0) return share::none;
    return count == sweep_batch ? share::all : share::some;
  }

  template <class Visit>
  __device__ __forceinline__ void visit_batch(int stride, int length, share selected, const Visit& visit) const {
    // The quick classification leaves NaN in the reference to the general one.
    float x[sweep_batch] = {NAN, NAN, NAN, NAN}, y[sweep_batch] = {};
    if (input_.is_matrix) {
      std::uint32_t x_codes[sweep_batch], y_codes[sweep_batch];
      load_codes(input_.x.bits, x_, step_in(input_.x) * stride, x_codes);
      load_codes(input_.y.bits, y_, step_in(input_.y) * stride, y_codes);
      decode_codes(input_.x, x_codes, x);
      decode_codes(input_.y, y_codes, y);
    }
    bool is_usual = selected == share::all && length == sweep_batch;
#pragma unroll
    for (int i = 0; i < sweep_batch; ++i) is_usual &= sweep::are_ordinary(input_.pair.highest_fill, x[i], y[i]);
    if (is_usual) {
#pragma unroll
      for (int i = 0; i < sweep_batch; ++i)
        visit(after(i), sweep::element_values{x[i], y[i], y[i] - x[i], sweep::role::ordinary});
      return;
    }
#pragma unroll 1
    for (int i = 0; i < length; ++i) {
      const matrix_place place = after(i);
      if (selected == share::all || is_selected(input_, place.row, place.column))
        visit(place, classify(place, x[0], y[0]));
      // An index that is not constant would move the arrays out of registers.
#pragma unroll
      for (int next = 1; next < sweep_batch; ++next) {
        x[next - 1] = x[next];
        y[next - 1] = y[next];
      }
    }
  }

  __device__ __forceinline__ sweep::element_values classify(matrix_place place, float x, float y) const {
    const sweep::element_values values = sweep::classify_quickly(input_.pair.highest_fill, x, y);
    if (values.is != sweep::role::outside) return values;
    return read_any_values(input_.pair, place.row * input_.pair.columns + place.column);
  }

  const sweep_input& input_;
  matrix_place place_;
  const unsigned char *x_, *y_;
  bool selects_;
};

/// For all the lanes of a warp together. It calls `visit(place, values)`.
template <class Visit>
__device__ __forceinline__ void visit_row_values(const sweep_input& input, std::int64_t row, const Visit& visit) {
  const int lane = threadIdx.x % shuffle_width;
  const sweep::selector::state known = input.states == nullptr ? sweep::selector::within : input.states[row];
  if (known == 0) return;
  walker<0, shuffle_width> way(input, {row, lane}, input.states != nullptr && !input.among.takes_all(known));
  way.walk(ceil_div(input.pair.length_of(row) - lane, shuffle_width), visit);
}

// These three call `visit(place, element)`.

/// For all the lanes of a warp together.
template <class Visit>
__device__ __forceinline__ void visit_row(const sweep_input& input, std::int64_t row, float inverse_scale,
                                          const Visit& visit) {
  const std::int64_t first = row * input.pair.columns;
  visit_row_values(input, row, [&](matrix_place place, const sweep::element_values& values) {
    visit(place, sweep::weigh(first + place.column, values, inverse_scale, input.pair.squared_columns[place.column]));
  });
}

/// For one thread, and the rows [begin, end).
template <class Visit>
__device__ __forceinline__ void visit_column(const sweep_input& input, int column, std::int64_t begin, std::int64_t end,
                                             const Visit& visit) {
  const sweep::weighed_pair& pair = input.pair;
  const int count = static_cast<int>(end - begin) - (column < pair.length_of(end - 1) ? 0 : 1);
  const float squared_column = pair.squared_columns[column];
  walker<1, 0> way(input, {begin, column}, input.states != nullptr);
  way.walk(count, [&](matrix_place place, const sweep::element_values& values) {
    const float inverse_scale = pair.summaries[place.row].inverse_scale;
    visit(place, sweep::weigh(place.row * pair.columns + column, values, inverse_scale, squared_column));
  });
}

/// For an element anywhere.
template <class Visit>
__device__ __forceinline__ void visit_element(const sweep_input& input, std::int64_t flat, const Visit& visit) {
  const sweep::weighed_pair& pair = input.pair;
  const std::int64_t row = flat / pair.columns;
  const int column = static_cast<int>(flat - row * pair.columns);
  if (input.states != nullptr && !is_selected(input, row, column)) return;
  const float inverse_scale = pair.summaries[row].inverse_scale;
  visit(matrix_place{row, column},
        sweep::weigh(flat, read_any_values(pair, flat), inverse_scale, pair.squared_columns[column]));
}

}  // namespace kernelscope::gpu
