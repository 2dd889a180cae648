#include "diff/notes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/wording.hpp"
#include "diff/verdict/limits.hpp"

namespace kernelscope::diagnose {
namespace {

void add_pairing_notes(const pairing& paired, diff_report& report) {
  for (const unpaired_tensor& tensor : paired.only_in_reference) report.only_in_reference.push_back(tensor.name);
  for (const unpaired_tensor& tensor : paired.only_in_run) report.only_in_run.push_back(tensor.name);
  report.partly_compared = paired.partly_compared;
  for (const std::string& note : paired.notes) report.notes.push_back({"pairing", "", note});
  const auto pads = [](const tensor_pair& pair) {
    const dims& shape = pair.run().shape;
    return pair.run_valid_rows != nullptr && pair.reference_valid_rows == nullptr && !shape.empty() &&
           shape == pair.reference().shape && *pair.run_valid_rows != std::to_string(shape[0]);
  };
  if (const auto first = std::ranges::find_if(paired.pairs, pads); first != paired.pairs.end()) {
    report.notes.push_back(
        {"unchecked", first->run_name,
         formatted(
             "The run declares padding rows that the reference does not, here and in {} in all. They are not compared.",
             counted(std::ranges::count_if(paired.pairs, pads), "tensor"))});
  }
  if (paired.order_is_guess && paired.pairs.size() > 1) {
    report.notes.push_back(
        {"order", "", "Neither side records an execution order, so the order is a guess from the names."});
  }
}

/// Nothing for a part that says nothing new.
std::string excuse_text(const excused_part& part, const measured_run& run) {
  const std::string& changed = run.paired.pairs[part.position].run_name;
  if (part.cause == excuse::sign_flip) {
    return formatted("Rounding changes the sign of {} near zero, which switches them on or off in {}.",
                     counted(std::ranges::count(part.elements.units, true), "element"), changed);
  }
  if (part.cause == excuse::choice_order) return formatted("{} lists the same choices in another order.", changed);
  if (part.cause != excuse::near_tie || part.k == 0) return {};
  const std::vector<std::int64_t> rows = part.tokens.indices();
  const char* sequel = "Those rows are set aside. Their error leaks, so the others are held to wider limits.";
  if (part.chooses_token) sequel = "Those sequences now follow different tokens, and are left out.";
  return formatted("Rounding flips a near-tie for the top {} in row{} {} of {}, which changes {}. {}", part.k,
                   rows.size() == 1 ? "" : "s", index_ranges(rows), part.tokens.members.size(), changed, sequel);
}

/// A sentence on what is in doubt, and what would settle it.
struct open_question {
  const char* kind;
  std::string text;
  const char* remedy;
};

open_question question_of(const measured_run& run, std::int64_t at, const judgement& judged) {
  const observation& seen = run.seen[at];
  const double level = seen.rest.value_or(seen.measured).levels[typical_row];
  const auto step = [&](const std::string& cause, const char* remedy) {
    return open_question{
        "noise_step",
        formatted("The noise steps up from {:.2g} to {:.2g}. {} would explain that, and so would a bug.",
                  judged.expected, level, cause),
        remedy};
  };
  const char *baseline = "give a --baseline", *precision = "declare --precision or give a --baseline";
  if (judged.unsure == doubt::hidden_choice) {
    return {"near_tie",
            formatted("The sides differ in {}, by scores that are not traced. Noise would change that many, and so "
                      "would a bug.",
                      counted(seen.changed_choices, "choice")),
            "trace the scores that the choices are made from"};
  }
  if (judged.unsure == doubt::gap) {
    if (judged.is == status::diverged) {
      return {"unchecked", "Other choices have made the runs too different to compare.", "feed both the same choices"};
    }
    if (seen.all_padding) return {"unchecked", "The run declares all its rows padding.", "correct its valid rows"};
    return {"unchecked", "Neither side holds a finite number.", "run on an input that gives finite values"};
  }
  if (judged.unsure == doubt::growth) {
    return {"noise_step", formatted("The noise has grown to {:.2g}, which is too much to call rounding.", level),
            baseline};
  }
  if (judged.unsure == doubt::few_elements) return step("A sum that nearly cancels", baseline);
  if (judged.unsure == doubt::large_input) {
    const std::string& input = run.paired.pairs[judged.source].run_name;
    return step(formatted("The values of {}, which are far larger than in other layers,", input), baseline);
  }
  if (seen.underflows) {
    const char* type = info(run.paired.pairs[at].run_type).name;
    return step(formatted("Values of about {:.2g}, which underflow {},", seen.measured.magnitude, type), baseline);
  }
  const std::vector<std::string> formats = formats_explaining(level);
  std::string cause = formats.empty() ? "" : "Operands in " + alternatives(formats);
  if (judged.unsure == doubt::untraced || cause.empty()) {
    cause += cause.empty() ? "Operations that are not traced" : ", or operations that are not traced,";
  }
  return step(cause, precision);
}

void add_doubts(const measured_run& run, const std::vector<judgement>& judged, diff_report& report) {
  std::set<std::string> gaps;
  for (std::int64_t at = 0; at < std::ssize(judged); ++at) {
    if (judged[at].unsure == doubt::none) continue;
    const open_question question = question_of(run, at, judged[at]);
    if (judged[at].unsure == doubt::gap && !gaps.insert(question.text).second) continue;
    report.notes.push_back({question.kind, run.paired.pairs[at].run_name,
                            formatted("{} To settle it, {}.", question.text, question.remedy)});
    if (report.to_settle.empty()) report.to_settle = question.remedy;
  }
  if (run.paired.fed_other_tokens) report.to_settle = "feed both the same tokens";
  if (report.to_settle.empty() && report.incomplete) report.to_settle = "record the whole run";
  if (!report.faults.empty()) report.to_settle.clear();
}

/// Each is said of the first tensor that passes with it.
void add_findings_in_values(const measured_run& run, const std::vector<judgement>& judged, diff_report& report) {
  std::set<std::string> said;
  for (std::size_t at = 0; at < judged.size(); ++at) {
    const tensor_pair& pair = run.paired.pairs[at];
    const observation& seen = run.seen[at];
    if (seen.is != observation::kind::floats || judged[at].wrong != cause::none) continue;
    const std::string format = run.precision_names[at];
    const bool has_narrow_bits =
        format == seen.format.name &&
        seen.format.roundoff > inferred_precision(pair.reference_type, pair.run_type, {}).roundoff;
    const bool on_grid = judged[at].widened.has(allowance::narrow_grid);
    if ((on_grid || has_narrow_bits) && !run.noise[at].declared && seen.measured.rms > 0 &&
        said.insert(format).second) {
      report.notes.push_back(
          {"precision", pair.run_name,
           formatted("This is the first tensor whose {} {}, in a wider dtype. Such tensors are judged as {}.",
                     on_grid ? "values lie on a grid of" : "bits show", format, format)});
    }
    if (seen.measured.both_nonfinite > 0 && said.insert("nonfinite").second) {
      report.notes.push_back(
          {"nonfinite", pair.run_name,
           formatted("This is the first tensor in which both sides hold NaN or infinity, in {} of {}.",
                     seen.measured.both_nonfinite, counted(element_count(pair.shape), "element"))});
    }
  }
}

/// A pass under the noise of quantised weights says little, and the reader should know what says more.
void add_blindness(const measured_run& run, diff_report& report) {
  const auto is_quantised = [](const expected_noise& noise) {
    return noise.grounds.has(allowance::weights_dtype) && noise.rounding > coarse_rounding;
  };
  if (!report.faults.empty() || !run.graph.accumulates || std::ranges::none_of(run.noise, is_quantised)) return;
  report.notes.insert(report.notes.begin(),
                      {"precision", "",
                       "The noise of quantised weights can hide a fault such as a wrong rotary base, or a scale that "
                       "is off by 5%. `kernelscope replay` takes that noise out."});
}

}  // namespace

void add_notes(const measured_run& run, const std::vector<judgement>& judged, diff_report& report) {
  add_pairing_notes(run.paired, report);
  report.notes.insert(report.notes.end(), run.notes.begin(), run.notes.end());
  // After a fault, other choices are its doing and not rounding's.
  const std::int64_t end = report.faults.empty() ? std::ssize(judged) : report.faults.front().position;
  bool said_order = false;
  for (const excused_part& part : run.excused) {
    const std::string text = part.position < end ? excuse_text(part, run) : "";
    if (text.empty() || (part.cause == excuse::choice_order && std::exchange(said_order, true))) continue;
    report.notes.push_back({"near_tie", run.paired.pairs[part.source].run_name, text});
  }
  for (std::size_t at = 0; at < judged.size(); ++at) {
    if (run.seen[at].all_padding) report.partly_compared.push_back(run.paired.pairs[at].run_name);
  }
  add_doubts(run, judged, report);
  add_findings_in_values(run, judged, report);
  add_blindness(run, report);

  if (const auto count = std::ranges::count(judged, status::diverged, &judgement::is); count > 0) {
    report.notes.push_back(
        {"unchecked", "", formatted("{} could not be checked, as near-ties changed them.", counted(count, "tensor"))});
  }
  if (const auto count = std::ranges::count(run.seen, observation::kind::summaries, &observation::is); count > 0) {
    report.notes.push_back({"summaries", "",
                            formatted("{} {} compared by summaries alone, which cannot show values that are moved, "
                                      "or a few that are wrong.",
                                      counted(count, "tensor"), count == 1 ? "is" : "are")});
  }
}

}  // namespace kernelscope::diagnose
