#pragma once

#include <span>
#include <string>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope::checking {

/// What replay's verdict makes of one result.
struct float_verdict {
  /// Undecided: a right result could be anything.
  enum class state : std::uint8_t { right, wrong, undecided };

  state is = state::right;
  /// Of a wrong result: a sentence that says by how much, and the formats whose use inside the kernel would give that.
  std::string sentence, formats;
  double excess = 0;
  /// The even relative error that would have been wrong.
  double sensitivity = 0;
};

/// The views have one shape with elements, and state one device. `bias` is the gain that a right result may have.
float_verdict judge_floats(const tensor_view& expected, const tensor_view& actual, std::span<const tensor_view> noise,
                           double bias, stream on);

}  // namespace kernelscope::checking
