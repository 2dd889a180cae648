#include "check/float_verdict.hpp"

#include <cmath>

#include "core/text.hpp"
#include "diff/explain/wording.hpp"
#include "diff/verdict/local.hpp"
#include "replay/measure_step.hpp"

namespace kernelscope::checking {
namespace {

using diagnose::cause;

std::string how_wrong(const diagnose::measurement& error, const diagnose::judgement& judged) {
  if (judged.wrong == cause::nonfinite) {
    return formatted("It differs from the reference in NaN or infinity, at {}.",
                     counted(error.nonfinite_errors, "element"));
  }
  if (judged.wrong == cause::uneven) {
    return formatted("A row, a column, an element or its gain is {:.3g} times as far off as rounding explains.",
                     judged.excess);
  }
  return formatted("A typical row has an error of {:.2g}, where rounding explains up to {:.2g}.{}",
                   error.levels[diagnose::typical_row], judged.limit,
                   judged.wrong == cause::accumulator ? " It grows with the size of the result." : "");
}

}  // namespace

float_verdict judge_floats(const tensor_view& expected, const tensor_view& actual, std::span<const tensor_view> noise,
                           double bias, stream on) {
  const diagnose::step_measurement measured = diagnose::measure_step(expected, actual, noise, actual.type(), on);
  const diagnose::observation seen{.is = diagnose::observation::kind::floats, .measured = measured.error};
  const diagnose::expected_noise own{.bias = bias, .measured = measured.noise};
  const diagnose::judgement judged = diagnose::judge_local({&seen, 1}, {&own, 1}, {0}).front();

  float_verdict result;
  if (judged.is == diagnose::status::fault) {
    result.is = float_verdict::state::wrong;
    result.sentence = how_wrong(measured.error, judged);
    result.excess = judged.wrong == cause::nonfinite ? HUGE_VAL : judged.excess;
    if (judged.wrong == cause::step) {
      result.formats =
          diagnose::alternatives(diagnose::formats_explaining(measured.error.levels[diagnose::typical_row]));
    }
  } else if (judged.is == diagnose::status::unchecked || measured.set_aside > measured.error.ordinary) {
    result.is = float_verdict::state::undecided;
  } else if (measured.error.signal > 0) {
    result.sensitivity = judged.limit / measured.error.signal;
  }
  return result;
}

}  // namespace kernelscope::checking
