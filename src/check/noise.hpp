#pragma once

#include "check/session.hpp"

namespace kernelscope::checking {

/// A few draws clear most right results. They may miss noise by chance, so nothing is called wrong before many.
inline constexpr int few_draws = 3, many_draws = 32;
/// A choice that a right kernel's rounding could change must change in some draw, so those moves reach further.
inline constexpr double reach_for_choices = 4;

/// How far a right kernel may be from the reference in one case. It runs the reference again on inputs that are moved
/// by a rounding, in f32, and in the kernel's own precision.
class measured_noise {
 public:
  /// `reach` scales the moves.
  measured_noise(const session& known, const test_case& which, const tensor_list& inputs, const tensor_list& expected,
                 const tensor_list& actual, double reach = 1);

  /// An output's expected values plus one deviation of their noise, from at least so many moves.
  held_view sample(std::size_t output, int draws);

  /// The reference's outputs for one more move of its inputs.
  tensor_list next_moved();

  /// The gain that rounded constants may give an output.
  double bias(std::size_t output) const;

 private:
  /// Relative. The second adds what long sums and a declared format bring.
  double usual_noise(dtype type) const;
  double noise_of(dtype type) const;
  /// The outputs, or the expected ones if the reference has none for these inputs.
  tensor_list outputs_for(const std::vector<held_view>& copies) const;
  tensor_list outputs_in(float_width width) const;
  std::vector<held_view> moved_inputs() const;
  void draw();
  double least_noise(std::size_t output) const;

  const session& known_;
  const test_case& case_;
  const tensor_list &inputs_, &expected_, &actual_;
  double reach_;
  /// The coarsest dtype that the kernel may compute in.
  dtype arithmetic_;
  /// The most terms that a sum may have.
  double terms_ = 1;
  double declared_ = 0;

  int draws_ = 0;
  std::vector<held_view> squared_moves_;
  tensor_list in_f32_, in_own_precision_;
};

}  // namespace kernelscope::checking
