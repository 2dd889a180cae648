#include "replay/checked_step.hpp"

#include "backend/placement.hpp"
#include "backend/step_sums.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/failed_pair.hpp"
#include "replay/measure_step.hpp"

namespace kernelscope::diagnose {
namespace {

/// The most noise that a product gets from operands of four bits, and that any operation gets from 16 bits inside it.
constexpr double most_from_4_bits = 0.2, most_from_16_bits = 0.003;

bool have_one_shape(const tensor_view& first, const tensor_view& second) { return first.shape() == second.shape(); }

step_evidence weigh_floats(const detail::replay_step& step, const std::vector<tensor_view>& samples,
                           checked_step& result, stream on) {
  const std::string name = printable(step.about.name);
  if (std::ssize(samples) > most_noise_samples) fail("replay", "{} has over {} samples", name, most_noise_samples);
  const tensor_view expected = ready_to_read("replay", step.expected, on);
  const auto beside_expected = [&](const tensor_view& other) {
    const tensor_view ready = ready_to_read("replay", other, on);
    if (!have_one_shape(ready, expected)) fail("replay", "a sample of the noise of {} has another shape", name);
    if (!(ready.device() == expected.device())) fail("replay", "the tensors of {} are on several devices", name);
    return ready;
  };
  std::vector<tensor_view> noise;
  noise.reserve(samples.size());
  for (const tensor_view& sample : samples) noise.push_back(beside_expected(sample));
  const dtype stored = step.actual.type();
  const step_measurement measured = measure_step(expected, beside_expected(step.actual), noise, stored, on);
  result.set_aside = measured.set_aside;

  step_evidence evidence;
  evidence.seen.is = observation::kind::floats;
  evidence.seen.measured = measured.error;
  evidence.noise.measured = measured.noise;
  evidence.noise.bias = stored_precision(step.rounding).roundoff;
  if (info(step.rounding).bits >= 32 && !step.is_declared) evidence.noise.most_undeclared = most_from_16_bits;
  if (step.may_be_quantised) evidence.noise.most_undeclared = most_from_4_bits;
  return evidence;
}

observation count_differences(const detail::replay_step& step, stream on) {
  const loaded_tensor expected = on_host(step.expected, on), actual = on_host(step.actual, on);
  observation seen{.is = observation::kind::discrete};
  seen.differing = find_differences(operands(expected.view, actual.view));
  seen.measured.ordinary = expected.view.size();
  return seen;
}

diff_fault explain_step(const detail::replay_step& step, double noise, stream on) {
  if (!have_one_shape(step.expected, step.actual)) return {explain(step.expected, step.actual, on)};
  const failed_pair pair(step.expected, step.actual, {.noise = noise, .on = on});
  diff_fault fault{explain(pair)};
  fault.map = pair.map;
  return fault;
}

}  // namespace

checked_step examine_step(const detail::replay_step& step, bool doubts_quantised_inputs, stream on) {
  checked_step result{.about = step.about};
  result.about.shape = step.actual.shape();
  result.about.reference_type = step.expected.type();
  result.about.run_type = step.actual.type();
  if (result.about.precision.empty()) result.about.precision = info(step.actual.type()).name;

  result.plain.noise.measured.emplace();
  if (!have_one_shape(step.expected, step.actual)) {
    result.plain.seen.structure = observation::misfit::of_shapes;
  } else if (step.expected.size() == 0) {
    return result;
  } else if (!is_floating(step.expected.type()) && !is_floating(step.actual.type())) {
    result.plain.seen = count_differences(step, on);
  } else {
    result.plain = weigh_floats(step, step.noise, result, on);
    if (!step.noise_with_quantised_inputs.empty()) {
      result.with_quantised_inputs = weigh_floats(step, step.noise_with_quantised_inputs, result, on);
    }
  }
  const auto judge_alone = [](const step_evidence& evidence) {
    return judge({&evidence.seen, 1}, {&evidence.noise, 1}, {.roles = {0}, .accumulates = false}).front();
  };
  // With quantised inputs, an error is explained against that noise, unless only the plain noise shows it.
  judgement judged = judge_alone(result.with_quantised_inputs.value_or(result.plain));
  if (judged.is != status::fault && result.with_quantised_inputs && doubts_quantised_inputs) {
    judged = judge_alone(result.plain);
    result.needs_quantised_inputs = judged.is == status::fault;
  }
  if (judged.is == status::fault) result.explained = explain_step(step, judged.expected, on);
  return result;
}

}  // namespace kernelscope::diagnose
