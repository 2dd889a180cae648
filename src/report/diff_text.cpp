#include <algorithm>
#include <cmath>
#include <map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/diff.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope {
namespace {

/// Longer lists are cut short. The JSON has them whole.
constexpr std::size_t most_listed = 8;
constexpr std::size_t most_suspects = 5;
/// Faults that get a line each, after those that are explained in full.
constexpr std::size_t most_named = 40;

/// "a, b, ...", for a terminal.
std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), most_listed); ++i)
    text += formatted("{}{}", i == 0 ? "" : ", ", printable(names[i]));
  return names.size() > most_listed ? text + ", ..." : text;
}

/// A replay compares the steps of a model.
const char* noun_of(const diff_report& report) { return report.checked_share ? "step" : "tensor"; }

std::string indented(const explanation& how, const char* indent) {
  std::string text;
  for (const std::string& line : how.measured) {
    text += formatted("{}{}{}\n", indent, text.empty() ? how.pattern + ": " : "", printable(line));
  }
  for (const std::string& line : how.guesses) text += formatted("{}guess: {}\n", indent, printable(line));
  return text;
}

std::string pairing_line(const diff_tensor& tensor) {
  std::string text = formatted("{} by {}", printable(tensor.reference_name), tensor.paired_by);
  std::ranges::replace(text.end() - std::ssize(tensor.paired_by), text.end(), '_', ' ');
  if (!tensor.pairing_detail.empty()) text += formatted(" ({})", printable(tensor.pairing_detail));
  return text + (tensor.pairing_guessed ? ", which is a guess" : "");
}

bool is_plainly_paired(const diff_tensor& tensor) {
  return (tensor.paired_by == "name" || tensor.paired_by == "none") && tensor.pairing_detail.empty();
}

/// " with NAME (FORMAT), ...", or nothing.
std::string weights_text(std::vector<std::string> weights) {
  for (std::string& weight : weights) {
    if (const std::size_t sign = weight.rfind('='); sign != std::string::npos)
      weight = formatted("{} ({})", weight.substr(0, sign), weight.substr(sign + 1));
  }
  return weights.empty() ? "" : " with " + listed(weights);
}

std::string op_text(const std::string& op) { return op.empty() ? "" : " by " + printable(op); }

std::string origin_text(const diff_tensor& tensor, const std::vector<diff_node>& path) {
  const std::string origin = op_text(tensor.op) + (tensor.inputs.empty() ? "" : " from " + listed(tensor.inputs)) +
                             weights_text(tensor.weights);
  if (origin.empty()) return {};
  if (tensor.op == io::input_op) return "  an input of the model\n";
  const bool in_reference = !path.empty() && path[0].name == tensor.reference_name && path[0].name != tensor.name;
  return formatted("  {}computed{}\n", in_reference ? "in the reference, " : "", origin);
}

/// The operations between a fault and the compared tensors before it.
std::string unseen_text(const std::vector<diff_node>& path) {
  std::string text;
  std::size_t count = 0;
  for (const diff_node& node : path) {
    if (node.position >= 0 || ++count > most_listed) continue;
    text += formatted("    {}{}{}\n", printable(node.name), node.op == io::input_op ? ", an input" : op_text(node.op),
                      weights_text(node.weights));
  }
  if (count > most_listed) text += formatted("    and {} more: see --json or --html\n", count - most_listed);
  return text.empty() ? "" : "  the fault may also lie in what came before it and was not compared:\n" + text;
}

/// Where the error comes from and where it goes.
std::string flow_text(const diff_report& report, const diff_fault& fault, bool first) {
  std::string flow;
  if (first && fault.last_good) flow = formatted(" last good tensor: {}.", printable(*fault.last_good));
  if (first && !fault.last_good && report.tensors.size() > 1) {
    flow = " No tensor before it is right, so the inputs or the weights themselves may differ.";
  }
  if (fault.inherited > 0) {
    flow += formatted(" {} {}.", counted(fault.inherited, "later tensor"),
                      report.exact ? (fault.inherited == 1 ? "differs too" : "differ too")
                                   : (fault.inherited == 1 ? "inherits the error" : "inherit the error"));
  }
  return flow.empty() ? "" : formatted(" {}\n", flow);
}

std::string place_text(const diff_fault& fault) {
  return printable(fault.name) + (fault.rank ? formatted(" on rank {}", *fault.rank) : "");
}

std::string fault_text(const diff_report& report, const diff_fault& fault, bool first) {
  const diff_tensor& tensor = report.tensors[fault.position];
  const bool is_proven = first || report.independent;
  std::string text = formatted("{} {}   {} {}   {} {} of {}\n",
                               is_proven ? "FAULT at" : "Also suspect:", place_text(fault), to_string(tensor.shape),
                               info(tensor.run_type).name, noun_of(report), fault.position + 1, report.tensors.size());
  if (!tensor.source.empty()) text += formatted("  traced at {}\n", printable(tensor.source));
  text += origin_text(tensor, fault.path);
  if (is_proven) text += unseen_text(fault.path);
  if (!is_plainly_paired(tensor)) text += formatted("  paired with {}\n", pairing_line(tensor));
  text += indented(fault, "  ");
  if (tensor.error > tensor.expected && tensor.expected > 0) {
    text += formatted("  error {:.2g}; {} would explain {:.2g}\n", tensor.error,
                      is_proven ? "rounding" : "what came before", tensor.expected);
  }
  if (fault.weak) {
    text += formatted("  The evidence is weak: the error is near the limit.{}\n",
                      report.independent ? "" : " A --baseline run would settle it.");
  }
  return report.independent ? text : text + flow_text(report, fault, first);
}

/// The start of the first line of a report without a fault.
std::string heading(const diff_report& report) {
  const bool undecided = !report.to_settle.empty();
  if (!report.ok() && !(undecided && report.require_decided)) {
    return report.incomplete ? "An INCOMPLETE trace fails --strict;" : "UNPAIRED tensors or rows fail --strict;";
  }
  if (report.incomplete) return "INCOMPLETE trace, with no fault so far:";
  return undecided ? "UNDECIDED:" : "OK:";
}

std::string sensitivity_text(const diff_report& report) {
  const diff_sensitivity& seen = report.sensitivity;
  if (seen.worst == 0) return {};
  return formatted("  sensitivity{}: a relative error of {:.2g} would show in a typical {}, and of {:.2g} in {}\n",
                   report.faults.empty() || report.independent ? "" : " up to here", seen.median, noun_of(report),
                   seen.worst, printable(seen.worst_name));
}

std::string coverage_text(const diff_report& report) {
  if (!report.checked_share) return {};
  // Rounded down, so that 100% means all.
  return formatted("  checked {}% of the reference's operations, in {}\n", std::floor(100 * *report.checked_share),
                   counted(std::ssize(report.tensors), "step"));
}

const char* agreement_text(const diff_report& report, bool is_one) {
  if (report.exact) return is_one ? " is equal" : " are equal";
  if (report.to_settle.empty()) return is_one ? " agrees within rounding" : " agree within rounding";
  return is_one ? " shows no proven fault" : " show no proven fault";
}

/// A pass must not read as more than it is.
std::string reservations_text(const diff_report& report) {
  std::string text;
  if (!report.to_settle.empty()) text += "; to settle it, " + report.to_settle;
  if (const std::size_t unpaired = report.only_in_reference.size() + report.only_in_run.size(); unpaired > 0) {
    text += formatted("; {} unpaired", unpaired);
  }
  if (!report.partly_compared.empty()) text += formatted("; {} compared in part", report.partly_compared.size());
  if (!report.notes.empty()) text += formatted("; {}", counted(std::ssize(report.notes), "note"));
  if (!report.warnings.empty()) text += formatted("; {}", counted(std::ssize(report.warnings), "warning"));
  return text;
}

/// Null if all that passed are equal.
const diff_tensor* largest_passing_error(const diff_report& report) {
  const diff_tensor* largest = nullptr;
  for (const diff_tensor& tensor : report.tensors) {
    if (tensor.status == "ok" && tensor.error > (largest == nullptr ? 0 : largest->error)) largest = &tensor;
  }
  return largest;
}

std::string passing_text(const diff_report& report) {
  const auto passed = std::ranges::count(report.tensors, "ok", &diff_tensor::status);
  std::string text = formatted("{} {}", heading(report), counted(passed, noun_of(report)));
  if (passed < std::ssize(report.tensors)) text += formatted(" of {}", report.tensors.size());
  text += formatted("{}{}\n", agreement_text(report, passed == 1), reservations_text(report));
  const diff_tensor* const largest = largest_passing_error(report);
  if (largest != nullptr) {
    text +=
        formatted("  largest error {:.2g}, at {} ({})\n", largest->error, printable(largest->name), largest->precision);
  }
  return text + sensitivity_text(report) + coverage_text(report);
}

/// For a report in which later tensors inherit the first fault's error.
std::string suspects_text(const diff_report& report) {
  std::string text = fault_text(report, report.faults[0], true) + sensitivity_text(report);
  for (std::size_t i = 1; i < std::min(report.faults.size(), most_suspects); ++i)
    text.append("\n").append(fault_text(report, report.faults[i], false));
  if (report.faults.size() <= most_suspects) return text;
  return text +
         formatted("\n{} more: see --json or --html\n", counted(std::ssize(report.faults) - most_suspects, "suspect"));
}

std::string independent_faults_text(const diff_report& report) {
  std::string text;
  for (std::size_t i = 0; i < std::min(report.faults.size(), most_suspects); ++i)
    text += fault_text(report, report.faults[i], i == 0) + "\n";
  if (report.faults.size() > most_suspects) {
    text += "Also wrong:\n";
    for (std::size_t i = most_suspects; i < std::min(report.faults.size(), most_suspects + most_named); ++i)
      text += formatted("  {}: {}\n", place_text(report.faults[i]), report.faults[i].pattern);
    if (report.faults.size() > most_suspects + most_named)
      text += formatted("  and {} more: see --json or --html\n", report.faults.size() - most_suspects - most_named);
    text += "\n";
  }
  const auto wrong = std::ranges::count(report.tensors, "fault", &diff_tensor::status);
  text += formatted("{} of {} {} wrong. Each was judged on its own, so none inherits an error.\n", wrong,
                    counted(std::ssize(report.tensors), noun_of(report)), wrong == 1 ? "is" : "are");
  return text + sensitivity_text(report) + coverage_text(report);
}

std::string verdict_text(const diff_report& report) {
  if (report.faults.empty()) return passing_text(report);
  return report.independent ? independent_faults_text(report) : suspects_text(report);
}

std::string name_list(const char* title, const std::vector<std::string>& names) {
  return names.empty() ? "" : formatted("{} ({}): {}\n", title, names.size(), listed(names));
}

std::string pairing_summary(const diff_report& report) {
  std::vector<const diff_tensor*> others;
  std::map<std::string, std::int64_t> methods;
  for (const diff_tensor& tensor : report.tensors) {
    ++methods[tensor.paired_by];
    if (!is_plainly_paired(tensor)) others.push_back(&tensor);
  }
  if (others.empty()) return {};
  std::string text;
  for (const auto& [method, count] : methods)
    text += formatted("{} {} by {}", text.empty() ? "paired:" : ",", count, method);
  std::ranges::replace(text, '_', ' ');
  text += "\n";
  std::ranges::stable_partition(others, &diff_tensor::pairing_guessed);
  for (std::size_t i = 0; i < std::min(others.size(), most_listed / 2); ++i) {
    text += formatted("  {} with {}\n", printable(others[i]->name), pairing_line(*others[i]));
  }
  if (others.size() > most_listed / 2)
    text += formatted("  and {} more: see --json or --html\n", others.size() - most_listed / 2);
  return text;
}

std::string notes_text(const diff_report& report) {
  std::string text;
  std::map<std::string, std::size_t> counts;
  for (const diff_note& note : report.notes) {
    if (++counts[note.kind] > most_listed) continue;
    text += formatted("note: {}{}\n", note.name.empty() ? "" : printable(note.name) + ": ", printable(note.text));
  }
  for (const auto& [kind, count] : counts) {
    if (count > most_listed)
      text += formatted("note: {} more of the kind {}: see --json or --html\n", count - most_listed, kind);
  }
  for (const std::string& warning : report.warnings) text += formatted("warning: {}\n", printable(warning));
  return text;
}

}  // namespace

std::string to_string(const explanation& how) {
  std::string text = indented(how, "");
  if (!text.empty()) text.pop_back();
  return text;
}

std::string to_string(const diff_report& report) {
  std::string text = verdict_text(report);
  const std::string rest = notes_text(report) + pairing_summary(report) +
                           name_list("only in the reference", report.only_in_reference) +
                           name_list("only in the run", report.only_in_run) +
                           name_list("compared in only some rows", report.partly_compared);
  text.append(rest.empty() ? "" : "\n").append(rest);
  text.pop_back();
  return text;
}

}  // namespace kernelscope
