#include "kernelscope/diff.hpp"

#include <algorithm>
#include <map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/verdict/judge.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope {
namespace diagnose {
namespace {

std::string some_names(const tensor_set& set) {
  constexpr std::size_t most = 3;
  std::string names = counted(std::ssize(set.tensors), "tensor");
  for (std::size_t i = 0; i < std::min(set.tensors.size(), most); ++i) {
    names += formatted("{} {} {}", i == 0 ? ":" : ",", printable(set.tensors[i].name), to_string(set.tensors[i].shape));
  }
  if (set.tensors.size() > most) names += ", ...";
  for (const std::string& warning : set.warnings) names += "; " + warning;
  return names;
}

pairing pair_or_refuse(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  pairing paired = pair_tensors(reference, run, {options.map, options.exact, options.progress});
  if (paired.pairs.empty()) {
    fail("diff", "no tensors pair up between {} ({}) and {} ({})", printable(reference.path), some_names(reference),
         printable(run.path), some_names(run));
  }
  return paired;
}

void add_warnings(const tensor_set& set, diff_report& report) {
  report.warnings.insert(report.warnings.end(), set.warnings.begin(), set.warnings.end());
}

void apply_declarations(const pairing& paired, declared_precisions& declared, std::vector<observation>& seen,
                        diff_report& report) {
  for (std::size_t i = 0; i < seen.size(); ++i) {
    const tensor_pair& pair = paired.pairs[i];
    std::optional<precision> format = declared.find(pair.run_name, pair.reference_name);
    if (const std::string traced = attribute(pair, io::trace_key::precision); !format && !traced.empty()) {
      try {
        format = parse_precision(traced);
      } catch (const error& problem) {
        report.notes.push_back({"precision", pair.run_name, formatted("Ignored in the trace: {}.", problem.what())});
      }
    }
    if (!format) continue;
    seen[i].declared = true;
    // Storing a result rounds it, whatever went into it. But bits that are unused against a declaration are a fault.
    const precision stored = inferred_precision(pair.reference_type, pair.run_type, {});
    seen[i].format = {format->noise < stored.noise ? stored.name : format->name, std::max(format->noise, stored.noise),
                      seen[i].format.roundoff};
  }
  for (const std::string& glob : declared.unused()) {
    report.notes.push_back({"precision", "", formatted("The precision for \"{}\" matches no tensor.", glob)});
  }
}

void apply_baseline(const tensor_set& reference, const pairing& paired, const diff_options& options,
                    std::vector<observation>& seen, diff_report& report) {
  const tensor_set good = load(options.baseline, options.load);
  add_warnings(good, report);
  const pairing good_pairs = pair_or_refuse(reference, good, options);
  const std::vector<observation> good_seen = observe_all(good_pairs.pairs, false, "baseline", options.progress);
  // Decode steps share one name in the reference, and are told apart by their order.
  std::map<std::string, std::vector<const observation*>> by_name;
  for (std::size_t i = good_seen.size(); i-- > 0;) by_name[good_pairs.pairs[i].reference_name].push_back(&good_seen[i]);
  std::int64_t lacking = 0;
  for (std::size_t i = 0; i < seen.size(); ++i) {
    std::vector<const observation*>& left = by_name[paired.pairs[i].reference_name];
    // A baseline that is itself garbage would excuse anything.
    constexpr double most_error = 0.7;
    if (!left.empty() && left.back()->is == observation::kind::floats &&
        left.back()->measured.levels[bulk] < most_error)
      seen[i].baseline = left.back()->measured.levels;
    if (!left.empty()) left.pop_back();
    lacking += seen[i].is == observation::kind::floats && !seen[i].baseline ? 1 : 0;
  }
  if (lacking > 0) {
    report.notes.push_back(
        {"precision", "",
         formatted("The baseline lacks, or is itself far from the reference in, {}: judged without it.",
                   counted(lacking, "tensor"))});
  }
}

diff_tensor describe(const tensor_pair& pair, const observation& seen) {
  diff_tensor tensor{pair.run_name, pair.reference_name, pair.rank, pair.read ? pair.shape : pair.run_shape};
  tensor.reference_type = pair.reference_type;
  tensor.run_type = pair.run_type;
  tensor.precision = seen.format.name;
  tensor.paired_by = to_string(pair.method);
  tensor.pairing_guessed = pair.guessed;
  tensor.pairing_detail = pair.reason + (pair.reason.empty() || pair.layout.empty() ? "" : "; ") + pair.layout;
  tensor.source = attribute(pair, io::trace_key::source);
  return tensor;
}

void add_pairing_notes(const pairing& paired, diff_report& report) {
  for (const unpaired_tensor& tensor : paired.only_in_reference) report.only_in_reference.push_back(tensor.name);
  for (const unpaired_tensor& tensor : paired.only_in_run) report.only_in_run.push_back(tensor.name);
  report.partly_compared = paired.partly_compared;
  for (const std::string& note : paired.notes) report.notes.push_back({"pairing", "", note});
  const auto pads = [](const tensor_pair& pair) {
    const auto rows = pair.run_attributes.find(io::trace_key::valid_rows);
    return rows != pair.run_attributes.end() && !pair.reference_attributes.contains(rows->first) &&
           !pair.run_shape.empty() && pair.run_shape == pair.reference_shape &&
           rows->second != std::to_string(pair.run_shape[0]);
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

}  // namespace
}  // namespace diagnose

diff_report diff(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  using namespace diagnose;
  if (options.exact && (!options.baseline.empty() || !options.precision.empty())) {
    fail("diff", "an exact comparison takes neither a baseline nor a precision");
  }
  declared_precisions declared(options.precision);
  diff_report report{reference.path, run.path, options.exact, options.strict};
  report.incomplete =
      reference.attributes.contains(io::trace_key::incomplete) || run.attributes.contains(io::trace_key::incomplete);
  add_warnings(reference, report);
  add_warnings(run, report);
  const pairing paired = pair_or_refuse(reference, run, options);
  add_pairing_notes(paired, report);

  std::vector<observation> seen = observe_all(paired.pairs, options.exact, "comparing", options.progress);
  if (!options.exact) apply_declarations(paired, declared, seen, report);
  if (!options.baseline.empty()) apply_baseline(reference, paired, options, seen, report);
  report.tensors.reserve(seen.size());
  for (std::size_t i = 0; i < seen.size(); ++i) report.tensors.push_back(describe(paired.pairs[i], seen[i]));
  judge(paired.pairs, seen, report);

  const auto checked = [](const diff_tensor& tensor) { return tensor.status != "unchecked"; };
  if (report.faults.empty() && std::ranges::none_of(report.tensors, checked)) {
    // Empty tensors of one shape are equal, but they say nothing of a run.
    report.notes.push_back({"unchecked", "", "The tensors have no elements, so only their shapes were compared."});
    if (options.exact) return report;
    fail("diff", "the tensors that pair up between {} and {} have no finite elements to compare",
         printable(reference.path), printable(run.path));
  }
  return report;
}

diff_report diff(const std::string& reference, const std::string& run, const diff_options& options) {
  const tensor_set reference_set = load(reference, options.load);
  return diff(reference_set, load(run, options.load), options);
}

}  // namespace kernelscope
