#include "diff/weights/compare_weights.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/wording.hpp"
#include "diff/measure/quantile.hpp"
#include "diff/weights/checkpoint.hpp"
#include "diff/weights/gguf_layout.hpp"
#include "diff/weights/judge_weights.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::weights {
namespace {

bool agree(const judged_weight& weight, const pair_values& values) {
  return judge_weight(weight.rounding.measure(values), weight.rounding.kind).wrong == weight_cause::none;
}

/// A factor that rounding would hide from any test of the error's size.
explanation explain_gain(const judged_weight& weight, const pair_values& values) {
  const weight_measurement measured = weight.rounding.measure(values);
  const std::vector<std::int64_t>& rows = weight.judged.scaled_rows;
  error_sums scaled, others;
  for (std::int64_t row = 0; row < std::ssize(measured.rows); ++row) {
    (std::ranges::binary_search(rows, row) ? scaled : others) += measured.rows[row];
  }
  // Rows that pass may still share the gain.
  const bool is_local =
      weight.judged.wrong == weight_cause::row_gain || 4 * std::abs(others.gain()) < std::abs(scaled.gain());
  const bool in_some_rows = is_local && others.count > 0;
  double factor = 1 + (in_some_rows ? scaled : measured.all).gain();
  if (weight.rounding.reversed) factor = 1 / factor;

  explanation how{"scaled", {}, {}, {{"factor", factor}}};
  if (in_some_rows) {
    say(how, "In rows {} of {}, the run is the reference times {:.3g}.", index_ranges(rows), measured.rows.size(),
        factor);
    how.evidence["groups"] = rows;
  } else {
    say(how, "The run is the reference times {:.3g}.", factor);
  }
  say(how, "The rest of the error is as large as {} gives.", weight.rounding.formats.back().name);
  return how;
}

bool begins_like(const std::vector<double>& original, const std::vector<double>& stored) {
  // The coarsest formats leave a squared error of a tenth. Unrelated values have one of 2.
  constexpr double most_squared_error = 0.3;
  double error = 0, signal = 0;
  for (std::size_t at = 0; at < original.size(); ++at) {
    error += squared(stored[at] - original[at]);
    signal += squared(original[at]);
  }
  return error < most_squared_error * signal;
}

/// The nearest other weight whose place this one would rightly fill.
std::optional<std::int64_t> rightful_place(std::span<const weight_pair> pairs, std::span<const judged_weight> judged,
                                           std::int64_t at, const loaded_tensor& stored) {
  // Norms are much alike in their first values, and each try reads a whole weight.
  constexpr int most_tries = 16;
  const std::vector<double> first = first_values_of(stored.view);
  int tries = 0;
  for (std::int64_t step = 1; step < 2 * std::ssize(pairs) && tries < most_tries; ++step) {
    const std::int64_t other = step % 2 == 1 ? at - (step + 1) / 2 : at + step / 2;
    if (other < 0 || other >= std::ssize(pairs) || !pairs[other].read || pairs[other].shape != pairs[at].shape)
      continue;
    if (!begins_like(judged[other].first_values, first)) continue;
    ++tries;
    if (agree(judged[at], {pairs[other].read().reference, stored})) return other;
  }
  return std::nullopt;
}

/// Whether the converter left out what GGUF asks for.
bool was_left_unchanged(const weight_pair& pair, const judged_weight& weight, const loaded_tensor& stored) {
  if (!pair.read_original || pair.form.is == stored_form::change::none) return false;
  const loaded_tensor original = pair.read_original();
  return original.view.shape() == stored.view.shape() && agree(weight, {original, stored});
}

void add_findings(std::span<const weight_pair> pairs, std::span<const judged_weight> judged, std::int64_t at,
                  const loaded_tensor& stored, diff_fault& fault) {
  if (was_left_unchanged(pairs[at], judged[at], stored)) {
    say(fault, "It is the reference's weight unchanged, but GGUF stores it {}.", pairs[at].form.text());
    fault.evidence["unchanged"] = std::int64_t{1};
  } else if (const std::optional<std::int64_t> other = rightful_place(pairs, judged, at, stored)) {
    say(fault, "It holds the values of {}.", pairs[*other].reference_name);
    fault.evidence["copy_of"] = pairs[*other].reference_name;
  }
}

diff_fault explain_weight(std::span<const weight_pair> pairs, std::span<const judged_weight> judged, std::int64_t at) {
  const weight_pair& pair = pairs[at];
  const judged_weight& weight = judged[at];
  if (pair.fault) {
    const explanation how{pair.fault->pattern, {pair.fault->evidence}, {}, {{"kind", pair.fault->kind}}};
    return {how, pair.run_name, at, pair.fault->rank};
  }
  const pair_values values = pair.read();
  const failed_pair held(values.reference.view, values.run.view, {.noise = weight.expected()});
  const bool is_gain = weight.judged.wrong == weight_cause::gain || weight.judged.wrong == weight_cause::row_gain;
  diff_fault fault{is_gain ? explain_gain(weight, values) : explain(held), pair.run_name, at, pair.rank};
  // The patterns guess at kernels.
  fault.guesses.clear();
  fault.map = held.map;
  if (!is_gain) add_findings(pairs, judged, at, values.run, fault);
  return fault;
}

void doubt(diff_report& report, diff_note note, const char* remedy) {
  note.text += formatted(" To settle it, {}.", remedy);
  report.notes.push_back(std::move(note));
  if (report.to_settle.empty()) report.to_settle = remedy;
}

void add_doubts(const paired_weights& paired, const std::vector<judged_weight>& judged, diff_report& report) {
  std::set<std::string> said;
  for (std::size_t at = 0; at < judged.size(); ++at) {
    const weight_pair& pair = paired.pairs[at];
    const bool is_noisy = judged[at].is == weight_status::noisy;
    if ((!is_noisy && judged[at].is != weight_status::unknown) || !said.insert(role_of(pair)).second) continue;
    if (is_noisy) {
      const std::string text = formatted(
          "It differs by even noise of {:.2g}, and its like in other layers do too. "
          "Quantising would explain that, and so would training.",
          judged[at].error());
      doubt(report, {"noise_step", pair.run_name, text}, "declare --precision");
    } else {
      const std::string text = formatted(
          "It differs from {}, and its like in other layers do too. It is not known "
          "whether this architecture stores it so.",
          pair.reference_name);
      doubt(report, {"unchecked", pair.run_name, text}, "compare runs of the two models");
    }
  }
}

/// GGUF computes these from a model's settings, and a checkpoint does not hold them.
bool is_derived(const std::string& name) { return name.starts_with("rope_"); }

void add_gaps(const paired_weights& paired, diff_report& report) {
  const auto unexplained = std::ranges::count_if(paired.only_in_run, std::not_fn(is_derived));
  if (unexplained > 0) {
    doubt(report,
          {"unchecked", "",
           formatted("Nothing in the reference pairs with {} of the run.", counted(unexplained, "weight"))},
          "pair them with --map");
  }
  for (const tensor_set* side : {&paired.reference(), &paired.run()}) {
    const std::string architecture = architecture_of(*side);
    if (architecture.empty()) continue;
    if (!side->warnings.empty()) {
      doubt(report, {"unchecked", "", "Some of the GGUF file's weights cannot be read."}, "use a format that can be");
    }
    if (is_known_architecture(architecture) || architecture_of(paired.reference()) == architecture_of(paired.run()))
      continue;
    doubt(report,
          {"unchecked", "",
           formatted("It is not known how GGUF lays out the weights of \"{}\". The layout was learned from the first "
                     "layers, so one that is wrong in every layer would pass.",
                     architecture)},
          "compare runs of the two models");
  }
}

/// Up to the first number, or else the whole name.
std::string layer_of(const std::string& name) {
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const std::size_t digits = leading_digits(std::string_view(name).substr(dot + 1));
    if (digits > 0) return name.substr(0, dot + 1 + digits);
  }
  return name;
}

struct layer_error {
  std::string name;
  double squares = 0;
  int weights = 0;
  std::size_t worst = 0;

  double rms() const { return std::sqrt(squares / weights); }
};

/// On inputs that favour no direction, a product's relative error is its matrix's. So each matrix counts alike.
void rank_layers(const paired_weights& paired, const std::vector<judged_weight>& judged, diff_report& report) {
  std::map<std::string, layer_error> by_name;
  for (std::size_t at = 0; at < judged.size(); ++at) {
    if (judged[at].is != weight_status::right || !judged[at].rounding.formats.back().is_quantised()) continue;
    const std::string name = layer_of(paired.pairs[at].run_name);
    layer_error& layer = by_name.try_emplace(name, layer_error{.name = name, .worst = at}).first->second;
    layer.squares += judged[at].error() * judged[at].error();
    ++layer.weights;
    if (judged[at].error() > judged[layer.worst].error()) layer.worst = at;
  }
  std::vector<layer_error> layers;
  layers.reserve(by_name.size());
  for (const auto& [name, layer] : by_name) layers.push_back(layer);
  std::ranges::stable_sort(layers, std::greater(), &layer_error::rms);
  for (std::size_t place = 0; place < layers.size(); ++place) {
    const layer_error& layer = layers[place];
    const judged_weight& worst = judged[layer.worst];
    std::string text =
        formatted("Quantising adds an error of {:.3g}, rank {} of {}", layer.rms(), place + 1, layers.size());
    if (layer.weights > 1)
      text += formatted("; the most is {:.3g}, in {}", worst.error(), paired.pairs[layer.worst].run_name);
    report.notes.push_back(
        {"quantization", layer.name, formatted("{} ({}).", text, worst.rounding.formats.back().name)});
  }
}

void add_weight_notes(const paired_weights& paired, const std::vector<judged_weight>& judged, diff_report& report) {
  for (const std::string& note : paired.notes) report.notes.push_back({"pairing", "", note});
  add_doubts(paired, judged, report);
  add_gaps(paired, report);
  if (!report.faults.empty()) return report.to_settle.clear();
  report.notes.push_back({"unchecked", "", "Only weights were compared, and not settings such as the rotary base."});
  rank_layers(paired, judged, report);
}

/// A heat map is some 200 KB, and a model may have hundreds of wrong weights.
constexpr std::size_t most_heat_maps = 10;
/// Below this excess, the fault of a quantised weight is marked as weak.
constexpr double clear_excess = 1.25;

const char* status_name(weight_status status) {
  if (status == weight_status::wrong) return "fault";
  return status == weight_status::right ? "ok" : "unchecked";
}

diff_tensor describe(const weight_pair& pair, const judged_weight& weight) {
  diff_tensor tensor{pair.run_name, pair.reference_name, pair.rank, pair.read ? pair.shape : pair.run().shape};
  tensor.reference_type = pair.reference_type;
  tensor.run_type = pair.run_type;
  tensor.precision = weight.rounding.formats.back().name;
  tensor.status = status_name(weight.is);
  tensor.error = weight.error();
  tensor.expected = weight.expected();
  tensor.limit = weight.expected() * weight.judged.limit;
  if (weight.rounding.grounds != nullptr) tensor.allowances.emplace_back(weight.rounding.grounds);
  tensor.paired_by = to_string(pair.method);
  tensor.pairing_guessed = pair.guessed;
  tensor.pairing_detail = pair.reason + (pair.reason.empty() || pair.layout.empty() ? "" : "; ") + pair.layout;
  return tensor;
}

diff_sensitivity sensitivity_of(const std::vector<diff_tensor>& tensors) {
  diff_sensitivity result;
  std::vector<double> limits;
  for (const diff_tensor& tensor : tensors) {
    if (tensor.status != "ok") continue;
    limits.push_back(tensor.limit);
    if (tensor.limit > result.worst) result = {0, tensor.limit, tensor.name};
  }
  result.median = quantile(limits, 0.5);
  return result;
}

void add_faults(const paired_weights& paired, const std::vector<judged_weight>& judged, const diff_options& options,
                diff_report& report) {
  const auto wrong = std::ranges::count(judged, weight_status::wrong, &judged_weight::is);
  for (std::int64_t at = 0; at < std::ssize(judged); ++at) {
    if (judged[at].is != weight_status::wrong) continue;
    diff_fault& fault = report.faults.emplace_back(explain_weight(paired.pairs, judged, at));
    const bool is_quantised = judged[at].rounding.kind != rounding_kind::plain;
    fault.weak = is_quantised && !paired.pairs[at].fault && judged[at].judged.excess < clear_excess;
    if (report.faults.size() > most_heat_maps) fault.map = {};
    if (options.progress) options.progress("explaining weights", std::ssize(report.faults), wrong);
  }
}

}  // namespace

diff_report compare_weights(const paired_weights& paired, const diff_options& options) {
  if (options.exact && !options.precision.empty()) fail("diff", "an exact comparison takes no precision");
  diff_report report{paired.reference().path, paired.run().path, options.exact, options.strict};
  report.require_decided = options.require_decided;
  report.independent = true;
  const std::vector<judged_weight> judged = judge_weights(paired, options, report.notes);
  if (std::ranges::count(judged, weight_status::empty, &judged_weight::is) == std::ssize(judged)) {
    fail("diff", "no weights pair up between {} ({}) and {} ({})", printable(report.reference_path),
         counted(std::ssize(paired.reference().tensors), "tensor"), printable(report.run_path),
         counted(std::ssize(paired.run().tensors), "tensor"));
  }
  for (const tensor_set* side : {&paired.reference(), &paired.run()}) {
    report.warnings.insert(report.warnings.end(), side->warnings.begin(), side->warnings.end());
    report.incomplete |= side->attributes.contains(io::trace_key::incomplete);
  }
  for (std::size_t at = 0; at < judged.size(); ++at) report.tensors.push_back(describe(paired.pairs[at], judged[at]));
  add_faults(paired, judged, options, report);
  report.only_in_reference = paired.only_in_reference;
  report.only_in_run = paired.only_in_run;
  report.partly_compared = paired.partly_compared;
  report.sensitivity = sensitivity_of(report.tensors);
  add_weight_notes(paired, judged, report);
  return report;
}

}  // namespace kernelscope::diagnose::weights
