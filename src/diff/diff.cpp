#include "kernelscope/diff.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backend/cpu/parallel.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/alarms.hpp"
#include "diff/faults.hpp"
#include "diff/layout/pipeline_stages.hpp"
#include "diff/measure/quantile.hpp"
#include "diff/notes.hpp"
#include "diff/status_names.hpp"
#include "diff/weights/checkpoint.hpp"
#include "diff/weights/compare_weights.hpp"
#include "io/shards.hpp"
#include "io/unchanged.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope {
namespace diagnose {
namespace {

constexpr const char* status_names[] = {"ok", "fault", "inherited", "diverged", "unchecked"};
constexpr const char* allowance_names[] = {"declared_precision", "weights_dtype", "narrow_grid",     "partial_sums",
                                           "baseline",           "first_of_role", "amplifying_role", "uneven_input",
                                           "near_tie",           "choice_order",  "sign_flip",       "massive_input",
                                           "activation",         "requantised",   "undecided_step",  "few_rows"};
static_assert(std::size(allowance_names) == static_cast<std::size_t>(allowance::count));

/// The reference's line must not pass for the run's.
std::string source_of(const tensor_pair& pair) {
  const std::string source = attribute(pair, io::trace_key::source);
  const bool is_of_run = source.empty() || pair.run().attributes.contains(io::trace_key::source);
  return is_of_run || !pair.run().attributes.contains(io::trace_key::op) ? source : "";
}

/// Unset where nothing was measured.
std::optional<double> error_of(const observation& seen, const judgement& judged) {
  if (seen.is == observation::kind::empty || judged.is == status::diverged) return std::nullopt;
  return seen.measured.nonfinite_errors == 0 ? seen.rest.value_or(seen.measured).rms : NAN;
}

diff_tensor describe(const measured_run& run, std::size_t at, const judgement& judged, std::optional<double> error) {
  const tensor_pair& pair = run.paired.pairs[at];
  diff_tensor tensor{pair.run_name, pair.reference_name, pair.rank, pair.read ? pair.shape : pair.run().shape};
  tensor.reference_type = pair.reference_type;
  tensor.run_type = pair.run_type;
  tensor.precision = run.precision_names[at];
  tensor.status = to_string(judged.is);
  tensor.error = error.value_or(NAN);
  tensor.expected = error ? judged.expected : NAN;
  tensor.limit = error ? judged.limit : NAN;
  tensor.allowances = names_of(judged.widened);
  tensor.paired_by = to_string(pair.method);
  tensor.pairing_guessed = pair.guessed;
  tensor.pairing_detail = pair.reason + (pair.reason.empty() || pair.layout.empty() ? "" : "; ") + pair.layout;
  tensor.source = source_of(pair);
  if (const lineage* side = lineage_of(run, static_cast<std::int64_t>(at))) {
    diff_node node = side->node_of(static_cast<std::int64_t>(at));
    tensor.op = std::move(node.op);
    tensor.weights = std::move(node.weights);
    tensor.inputs = side->input_names(static_cast<std::int64_t>(at));
  }
  return tensor;
}

/// It uses up the observations, so that they and the result are not in memory at once.
std::vector<diff_tensor> describe_all(measured_run run, const std::vector<judgement>& judged) {
  std::vector<std::optional<double>> errors(judged.size());
  std::ranges::transform(run.seen, judged, errors.begin(), error_of);
  run.seen = std::vector<observation>();
  std::vector<diff_tensor> tensors;
  tensors.reserve(judged.size());
  for (std::size_t at = 0; at < judged.size(); ++at) tensors.push_back(describe(run, at, judged[at], errors[at]));
  return tensors;
}

/// The even noise, as a share of a tensor's values, that would take it past its limit.
double smallest_error_seen(const observation& seen, const judgement& judged) {
  // Noise changes a standard deviation only by half its square.
  if (seen.is == observation::kind::summaries) return std::sqrt(2 * judged.limit);
  const bool stepped = judged.widened.has(allowance::undecided_step);
  const double limit = stepped ? seen.rest.value_or(seen.measured).levels[typical_row] : judged.limit;
  return seen.measured.signal > 0 ? limit / seen.measured.signal : 0;
}

/// Over the tensors up to the first fault, after which errors are inherited. Whole numbers are compared exactly.
diff_sensitivity sensitivity_of(const measured_run& run, const std::vector<judgement>& judged) {
  diff_sensitivity result;
  std::vector<double> all;
  for (std::size_t at = 0; at < judged.size(); ++at) {
    const observation& seen = run.seen[at];
    const bool is_fault = judged[at].is == status::fault;
    if (seen.is != observation::kind::discrete && seen.is != observation::kind::empty &&
        (is_fault || judged[at].is == status::ok)) {
      all.push_back(smallest_error_seen(seen, judged[at]));
      if (all.back() > result.worst) result = {0, all.back(), run.paired.pairs[at].run_name};
    }
    if (is_fault) break;
  }
  result.median = quantile(all, 0.5);
  return result;
}

}  // namespace

const char* to_string(status is) { return status_names[static_cast<int>(is)]; }

std::vector<std::string> names_of(const allowances& widened) {
  std::vector<std::string> names;
  for (std::size_t each = 0; each < std::size(allowance_names); ++each) {
    if (widened.has(static_cast<allowance>(each))) names.emplace_back(allowance_names[each]);
  }
  return names;
}

}  // namespace diagnose

namespace {

diff_report diff_sets(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  using namespace diagnose;
  const cpu::thread_team team;
  if (options.baseline.empty() && weights::are_checkpoints(reference, run)) {
    return weights::compare_weights({reference, run, {options.map, options.exact, options.progress}}, options);
  }
  measured_run measured = measure_run(reference, run, options);
  judged_run result = find_faults(measured, options.progress);

  diff_report report{reference.path, run.path, options.exact, options.strict};
  report.require_decided = options.require_decided;
  report.incomplete =
      reference.attributes.contains(io::trace_key::incomplete) || run.attributes.contains(io::trace_key::incomplete);
  for (const auto* warnings : {&reference.warnings, &run.warnings, &std::as_const(measured.warnings)}) {
    report.warnings.insert(report.warnings.end(), warnings->begin(), warnings->end());
  }
  report.faults = std::move(result.faults);
  report.sensitivity = sensitivity_of(measured, result.judged);
  add_notes(measured, result.judged, report);
  report.tensors = describe_all(std::move(measured), result.judged);
  add_unpaired_alarm(run, report);

  if (std::ranges::count(result.judged, status::unchecked, &judgement::is) == std::ssize(result.judged)) {
    // Empty tensors of one shape are equal, but they say nothing of a run.
    report.notes.push_back({"unchecked", "", "The tensors have no elements, so only their shapes were compared."});
    if (options.exact) return report;
    fail("diff", "the tensors that pair up between {} and {} have no finite elements to compare",
         printable(reference.path), printable(run.path));
  }
  return report;
}

/// A side as it is compared, or nothing if that is as it was loaded.
std::optional<tensor_set> prepared(const tensor_set& side, const tensor_set& other) {
  std::optional<tensor_set> cut = io::cut_to_shards(side, other);
  std::optional<tensor_set> staged = diagnose::with_stage_ends_renamed(cut ? *cut : side);
  return staged ? std::move(staged) : std::move(cut);
}

}  // namespace

diff_report diff(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  const std::optional<tensor_set> own_reference = prepared(reference, run), own_run = prepared(run, reference);
  return io::while_unchanged(
      [&] { return diff_sets(own_reference ? *own_reference : reference, own_run ? *own_run : run, options); });
}

diff_report diff(const std::string& reference, const std::string& run, const diff_options& options) {
  const cpu::thread_team team;
  const std::array paths = {&reference, &run};
  std::array<tensor_set, 2> sets;
  cpu::parallel_for(2, [&](std::int64_t side) { sets[side] = load(*paths[side], options.load); });
  return diff(sets[0], sets[1], options);
}

}  // namespace kernelscope
