#include "report/diff_json.hpp"

namespace kernelscope {
namespace report {
namespace {

/// Errors are estimates, and their further digits would only make the output longer.
double rounded(double value) {
  return std::isfinite(value) ? std::strtod(formatted("{:.4g}", value).c_str(), nullptr) : value;
}

std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

json_object tensor_object(const diff_tensor& tensor) {
  return json_object()
      .add("name", tensor.name)
      .add("reference_name", tensor.reference_name)
      .add("rank", tensor.rank)
      .add("shape", tensor.shape)
      .add("reference_dtype", info(tensor.reference_type).name)
      .add("run_dtype", info(tensor.run_type).name)
      .add("precision", tensor.precision)
      .add("status", tensor.status)
      .add("error", rounded(tensor.error))
      .add("expected", rounded(tensor.expected))
      .add("limit", rounded(tensor.limit))
      .add("allowances", tensor.allowances)
      .add("paired_by", tensor.paired_by)
      .add("pairing_guessed", tensor.pairing_guessed)
      .add("pairing_detail", unless_empty(tensor.pairing_detail))
      .add("source", unless_empty(tensor.source))
      .add("op", unless_empty(tensor.op))
      .add("inputs", tensor.inputs)
      .add("weights", tensor.weights);
}

std::vector<json_object> path_objects(const std::vector<diff_node>& path) {
  std::vector<json_object> nodes;
  nodes.reserve(path.size());
  for (const diff_node& node : path) {
    nodes.push_back(json_object()
                        .add("name", node.name)
                        .add("op", unless_empty(node.op))
                        .add("weights", node.weights)
                        .add("inputs", node.inputs)
                        .add("position", node.position < 0 ? std::nullopt : std::optional(node.position)));
  }
  return nodes;
}

json_object fault_object(const diff_report& report, const diff_fault& fault) {
  const diff_tensor& tensor = report.tensors[fault.position];
  json_object evidence;
  for (const auto& [key, value] : fault.evidence) {
    std::visit([&, &name = key](const auto& held) { evidence.add(name, held); }, value);
  }
  return json_object()
      .add("name", fault.name)
      .add("pattern", fault.pattern)
      .add("reference_name", tensor.reference_name)
      .add("position", fault.position)
      .add("rank", fault.rank)
      .add("source", unless_empty(tensor.source))
      .add("error", rounded(tensor.error))
      .add("expected", rounded(tensor.expected))
      .add("weak", fault.weak)
      .add("last_good", fault.last_good)
      .add("inherited", fault.inherited)
      .add("measured", fault.measured)
      .add("guesses", fault.guesses)
      .add("evidence", evidence)
      .add("op", unless_empty(tensor.op))
      .add("inputs", tensor.inputs)
      .add("weights", tensor.weights)
      .add("path", path_objects(fault.path));
}

}  // namespace

json_object diff_object(const diff_report& report) {
  std::vector<json_object> faults, notes, tensors;
  faults.reserve(report.faults.size());
  notes.reserve(report.notes.size());
  tensors.reserve(report.tensors.size());
  for (const diff_fault& fault : report.faults) faults.push_back(fault_object(report, fault));
  for (const diff_note& note : report.notes) {
    notes.push_back(json_object().add("kind", note.kind).add("name", unless_empty(note.name)).add("text", note.text));
  }
  for (const diff_tensor& tensor : report.tensors) tensors.push_back(tensor_object(tensor));
  return json_object()
      .add("ok", report.ok())
      .add("verdict", report.verdict())
      .add("to_settle", unless_empty(report.to_settle))
      .add("sensitivity", json_object()
                              .add("median", rounded(report.sensitivity.median))
                              .add("worst", rounded(report.sensitivity.worst))
                              .add("worst_name", unless_empty(report.sensitivity.worst_name)))
      .add("compared", report.tensors.size())
      .add("independent", report.independent)
      .add("checked_share", report.checked_share)
      .add("first_fault", faults.empty() ? std::nullopt : std::optional(faults.front()))
      .add("faults", faults)
      .add("notes", notes)
      .add("warnings", report.warnings)
      .add("incomplete", report.incomplete)
      .add("only_in_reference", report.only_in_reference)
      .add("only_in_run", report.only_in_run)
      .add("partly_compared", report.partly_compared)
      .add("reference", report.reference_path)
      .add("run", report.run_path)
      .add("exact", report.exact)
      .add("strict", report.strict)
      .add("require_decided", report.require_decided)
      .add("tensors", tensors);
}

}  // namespace report

std::string to_json(const diff_report& report) { return report::diff_object(report).text(); }

}  // namespace kernelscope
