#pragma once

#include "backend/cpu/sweep/strip.hpp"
#include "backend/sweep/moves.hpp"

namespace kernelscope::cpu {

/// Where the elements of a strip come from under a move: `origin_at` for each, with few divisions.
class strip_origins {
 public:
  strip_origins(const sweep::weighed_pair& pair, const strip& elements, const sweep::element_move& move);

  sweep::origin_values at(int i) const { return {x_[i], weights_[i], states_[i]}; }

 private:
  using state = sweep::origin_values::state;

  void clear(int begin, int end);
  /// These fill `length` places from `at` on, the first of which is that of the element `flat`.
  void read_within_row(const sweep::weighed_pair& pair, std::int64_t origin, std::int64_t flat, int at, int length);
  void read_spaced(const sweep::weighed_pair& pair, const sweep::origin_run& run, std::int64_t flat, int at,
                   int length);
  /// Whether all are plain.
  bool weigh(float highest_fill, int padded);

  alignas(64) float x_[strip_length], weights_[strip_length];
  alignas(64) float inverse_scales_[strip_length], squared_columns_[strip_length];
  alignas(64) state states_[strip_length];
};

}  // namespace kernelscope::cpu
