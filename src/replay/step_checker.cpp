#include <algorithm>
#include <cmath>

#include "core/format.hpp"
#include "core/name_table.hpp"
#include "core/text.hpp"
#include "diff/explain/wording.hpp"
#include "diff/layout/names.hpp"
#include "diff/measure/quantile.hpp"
#include "diff/status_names.hpp"
#include "diff/verdict/local.hpp"
#include "replay/checked_step.hpp"

namespace kernelscope {
namespace diagnose {
namespace {

/// Below this excess, a fault is marked as weak.
constexpr double clear_excess = 1.5;
/// If less of the reference was checked, a fault could well hide in the rest.
constexpr double least_checked_share = 0.9;
/// From so many faults on, and this share of the steps, the two are unlikely to be one model.
constexpr std::size_t many_faults = 4;
constexpr double most_faulty_share = 0.3;
/// So many products with the noise of quantised inputs show that the run has them. Explaining more would waste time.
constexpr int enough_with_quantised_inputs = 8;

std::vector<int> roles_of(const std::vector<checked_step>& steps) {
  name_table patterns;
  std::vector<int> roles;
  for (const checked_step& step : steps) {
    const std::string& name = step.about.reference_name;
    const std::string pattern = match::split_numbers(name.substr(0, name.rfind('#'))).pattern;
    roles.push_back(static_cast<int>(patterns.add(pattern).number));
  }
  return roles;
}

/// The steps, each with the model of its noise that the run as a whole supports.
struct judged_steps {
  explicit judged_steps(const std::vector<checked_step>& steps) {
    const run_graph graph{.roles = roles_of(steps), .accumulates = false};
    std::vector<quantised_product> products;
    for (std::size_t at = 0; at < steps.size(); ++at) {
      const checked_step& step = steps[at];
      if (!step.with_quantised_inputs) continue;
      products.push_back({graph.roles[at], step.plain.seen.measured.levels[typical_row],
                          (*step.plain.noise.measured)[typical_row],
                          (*step.with_quantised_inputs->noise.measured)[typical_row],
                          step.plain.seen.measured.levels[worst_row], step.plain.seen.measured.rows});
    }
    const std::vector<bool> quantised = may_quantise_inputs(products);
    std::size_t product = 0;
    for (const checked_step& step : steps) {
      const bool is_wider = step.with_quantised_inputs && quantised[product++];
      const step_evidence& chosen = is_wider ? *step.with_quantised_inputs : step.plain;
      seen.push_back(chosen.seen);
      noise.push_back(chosen.noise);
    }
    judged = judge(seen, noise, graph);
    // A step that passes with less noise is right.
    for (std::size_t at = 0; at < steps.size(); ++at) {
      if (judged[at].is == status::fault && !steps[at].explained) judged[at] = {.limit = judged[at].limit};
    }
  }

  std::vector<observation> seen;
  std::vector<expected_noise> noise;
  std::vector<judgement> judged;
};

diff_tensor describe(const checked_step& step, const observation& seen, const judgement& judged) {
  diff_tensor tensor = step.about;
  tensor.status = to_string(step.other_faults.empty() ? judged.is : status::fault);
  const bool has_error = seen.is == observation::kind::floats && seen.measured.nonfinite_errors == 0;
  tensor.error = has_error ? seen.measured.rms : NAN;
  tensor.expected = judged.expected;
  tensor.limit = judged.limit;
  tensor.allowances = names_of(judged.widened);
  return tensor;
}

void add_faults(const checked_step& step, const judgement& judged, diff_report& report) {
  std::vector<diff_fault> faults;
  faults.reserve(step.other_faults.size() + 1);
  for (const explanation& how : step.other_faults) faults.push_back({how});
  if (judged.is == status::fault) {
    diff_fault& fault = faults.emplace_back(*step.explained);
    fault.weak = judged.wrong >= cause::uneven && judged.excess < clear_excess;
    if (judged.wrong == cause::accumulator && fault.pattern == "diffuse" && !step.about.weights.empty()) {
      fault.guesses.insert(fault.guesses.begin(), "Partial sums are being rounded: check the accumulator's dtype.");
    }
  }
  const auto good = std::ranges::find(report.tensors.rbegin(), report.tensors.rend(), "ok", &diff_tensor::status);
  for (diff_fault& fault : faults) {
    fault.name = step.about.name;
    fault.position = std::ssize(report.tensors) - 1;
    fault.rank = step.about.rank;
    if (good != report.tensors.rend()) fault.last_good = good->name;
    report.faults.push_back(std::move(fault));
  }
}

diff_sensitivity sensitivity_of(const judged_steps& steps, const diff_report& report) {
  diff_sensitivity result;
  std::vector<double> all;
  for (std::size_t at = 0; at < steps.seen.size(); ++at) {
    const measurement& measured = steps.seen[at].measured;
    if (measured.signal == 0 || steps.judged[at].is == status::unchecked) continue;
    const bool stepped = steps.judged[at].unsure == doubt::step;
    all.push_back((stepped ? measured.levels[typical_row] : steps.judged[at].limit) / measured.signal);
    if (all.back() > result.worst) result = {0, all.back(), report.tensors[at].name};
  }
  result.median = quantile(all, 0.5);
  return result;
}

void add_doubt(diff_note note, const std::string& to_settle, diff_report& report) {
  note.text += formatted(" To settle it, {}.", to_settle);
  report.notes.push_back(std::move(note));
  if (report.to_settle.empty()) report.to_settle = to_settle;
}

/// Each doubt is said once, at the first step that it is about.
void add_doubts(const judged_steps& steps, diff_report& report) {
  const auto first_with = [&](doubt which) {
    return static_cast<std::size_t>(std::ranges::find(steps.judged, which, &judgement::unsure) - steps.judged.begin());
  };
  if (const std::size_t at = first_with(doubt::step); at < steps.judged.size()) {
    const double level = steps.seen[at].measured.levels[typical_row];
    const std::vector<std::string> formats = formats_explaining(level);
    const std::string text = formatted(
        "It has even noise of {:.2g} where rounding gives {:.2g}, and {} in all have such noise. Operands in {} would "
        "explain that, and so would a bug.",
        level, steps.judged[at].expected,
        counted(std::ranges::count(steps.judged, doubt::step, &judgement::unsure), "step"),
        formats.empty() ? "a narrower format" : alternatives(formats));
    add_doubt({"noise_step", report.tensors[at].name, text}, "declare the precision", report);
  }
  if (const std::size_t at = first_with(doubt::gap); at < steps.judged.size() && report.faults.empty()) {
    add_doubt({"unchecked", report.tensors[at].name, "Neither side holds a finite number."},
              "run on an input that gives finite values", report);
  }
  const auto unchecked = static_cast<double>(std::ranges::count(steps.judged, status::unchecked, &judgement::is));
  if (unchecked > (1 - least_checked_share) * static_cast<double>(steps.judged.size()) && report.faults.empty()) {
    add_doubt({"unchecked", "", "Many steps have no values that could be judged."},
              "record more of the run, or run it in a finer precision", report);
  }
  if (report.checked_share.value_or(1) < least_checked_share) {
    add_doubt({"unchecked", "", "Much of the reference leads to no tensor that the run has."}, "record more of the run",
              report);
  }
  if (report.to_settle.empty() && report.incomplete) report.to_settle = "record the whole run";
}

void add_notes(const std::vector<checked_step>& steps, const judged_steps& judged, diff_report& report) {
  std::vector<std::string> swamped;
  std::size_t with_signal = 0;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const measurement& measured = judged.seen[at].measured;
    if (steps[at].set_aside > 0) report.partly_compared.push_back(steps[at].about.name);
    if (judged.judged[at].is == status::unchecked && measured.ordinary > 0) swamped.push_back(steps[at].about.name);
    with_signal += measured.signal > 0 ? 1 : 0;
  }
  if (!swamped.empty()) {
    report.notes.push_back({"unchecked", swamped.front(),
                            formatted("Rounding alone may change all of its value, so it cannot be checked. That holds "
                                      "for {} in all.",
                                      counted(std::ssize(swamped), "step"))});
  }
  const std::size_t faults = report.faults.size();
  if (faults >= many_faults && static_cast<double>(faults) > most_faulty_share * static_cast<double>(with_signal)) {
    report.notes.push_back({"pairing", "",
                            formatted("{} of {} are wrong. The reference may be another model, or have other weights.",
                                      faults, counted(std::ssize(steps), "step"))});
  }
}

}  // namespace
}  // namespace diagnose

namespace detail {

struct step_checker::state {
  std::vector<diagnose::checked_step> steps;
  std::vector<std::pair<diff_note, std::string>> notes;
  int with_quantised_inputs = 0;
};

step_checker::step_checker() : state_(std::make_unique<state>()) {}
step_checker::~step_checker() = default;

bool step_checker::check(const replay_step& step, stream on) {
  const bool doubts = state_->with_quantised_inputs < diagnose::enough_with_quantised_inputs;
  const diagnose::checked_step& checked = state_->steps.emplace_back(diagnose::examine_step(step, doubts, on));
  state_->with_quantised_inputs += checked.needs_quantised_inputs ? 1 : 0;
  return checked.explained.has_value();
}

std::int64_t step_checker::size() const { return std::ssize(state_->steps); }

void step_checker::add_fault(std::int64_t position, explanation how) {
  if (position < 0 || position >= size()) fail("replay", "there is no step {} among {}", position, size());
  state_->steps[position].other_faults.push_back(std::move(how));
}

void step_checker::add_note(diff_note note, const std::string& to_settle) {
  state_->notes.emplace_back(std::move(note), to_settle);
}

diff_report step_checker::report(diff_report begun) const {
  using namespace diagnose;
  const std::vector<checked_step>& steps = state_->steps;
  const judged_steps result(steps);
  diff_report report = std::move(begun);
  report.independent = true;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    report.tensors.push_back(describe(steps[at], result.seen[at], result.judged[at]));
    add_faults(steps[at], result.judged[at], report);
  }
  if (std::ranges::count(report.tensors, "unchecked", &diff_tensor::status) == std::ssize(steps)) {
    fail("replay", "nothing was compared: {} has no finite values for any tensor of {}", printable(report.run_path),
         printable(report.reference_path));
  }
  report.sensitivity = sensitivity_of(result, report);
  for (const auto& [note, to_settle] : state_->notes) {
    if (to_settle.empty()) report.notes.push_back(note);
    if (!to_settle.empty()) add_doubt(note, to_settle, report);
  }
  add_doubts(result, report);
  add_notes(steps, result, report);
  if (!report.faults.empty()) report.to_settle.clear();
  return report;
}

}  // namespace detail
}  // namespace kernelscope
