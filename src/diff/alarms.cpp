#include "diff/alarms.hpp"

#include <algorithm>
#include <cmath>

#include "core/format.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose {
namespace {

namespace key = io::trace_key;

std::string stated(const stored_tensor& tensor, const char* attribute) {
  const auto found = tensor.attributes.find(attribute);
  return found == tensor.attributes.end() ? "" : found->second;
}

/// The passages of a name are joined into one tensor where they are the steps of a generation.
bool is_unpaired(const std::string& name, const diff_report& report) {
  if (std::ranges::find(report.tensors, name, &diff_tensor::name) != report.tensors.end()) return false;
  const auto is_it = [&](const std::string& listed) { return listed == name || listed == io::traced_name(name); };
  return std::ranges::any_of(report.only_in_run, is_it) || std::ranges::any_of(report.partly_compared, is_it);
}

diff_tensor describe(const stored_tensor& alarmed, std::optional<int> rank) {
  diff_tensor tensor{alarmed.name, "", rank, alarmed.shape, alarmed.type, alarmed.type, info(alarmed.type).name};
  tensor.status = "fault";
  tensor.error = tensor.expected = tensor.limit = NAN;
  tensor.paired_by = "none";
  tensor.source = stated(alarmed, key::source);
  tensor.op = stated(alarmed, key::op);
  return tensor;
}

explanation explain_alarm(const stored_tensor& alarmed) {
  const bool is_finite = stated(alarmed, key::alarm) == "limit";
  const std::string value = stated(alarmed, key::alarm_value), index = stated(alarmed, key::alarm_index);
  explanation how{is_finite ? "mismatch" : "nonfinite"};
  how.measured.push_back(formatted("Watch mode found {}{}{}.", value, index.empty() ? "" : " at " + index,
                                   is_finite ? ", which is past its limit" : ""));
  how.measured.emplace_back("The reference has no counterpart, so the values were not compared.");
  how.guesses.emplace_back("If it rightly holds such values, as a mask does, leave it out with KERNELSCOPE_NAMES.");
  return how;
}

}  // namespace

void add_unpaired_alarm(const tensor_set& run, diff_report& report) {
  if (!report.faults.empty()) return;
  const auto alarmed = std::ranges::find_if(run.tensors, [&](const stored_tensor& tensor) {
    return tensor.attributes.contains(key::alarm) && is_unpaired(tensor.name, report);
  });
  if (alarmed == run.tensors.end()) return;

  const bool has_ranks = run.tensors.front().rank != run.tensors.back().rank;
  const std::optional<int> rank = has_ranks ? alarmed->rank : std::nullopt;
  diff_fault fault{explain_alarm(*alarmed), alarmed->name, std::ssize(report.tensors), rank};
  for (const diff_tensor& tensor : report.tensors) {
    if (tensor.status == "ok") fault.last_good = tensor.name;
  }
  report.tensors.push_back(describe(*alarmed, rank));
  report.faults.push_back(std::move(fault));
  report.to_settle.clear();
}

}  // namespace kernelscope::diagnose
