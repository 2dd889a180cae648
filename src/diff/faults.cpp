#include "diff/faults.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <utility>

#include "core/format.hpp"
#include "diff/explain/finding.hpp"
#include "diff/explain/summary_change.hpp"
#include "diff/explain/wording.hpp"
#include "diff/measure/pair_batches.hpp"

namespace kernelscope::diagnose {
namespace {

/// Each explanation costs several passes, so only so many faults are listed and so many tensors are looked at.
constexpr std::size_t most_faults = 10, most_examined = 48;
/// Below this excess, a fault is marked as weak.
constexpr double clear_excess = 1.5;
/// A bf16 sum of 16,000 terms is off by less.
constexpr double most_from_accumulator = 0.15;

/// Adds what the verdict saw to an error that has no pattern.
void add_cause(const measured_run& run, const judgement& judged, diff_fault& fault) {
  const observation& seen = run.seen[fault.position];
  const std::vector<std::string> formats = formats_explaining(seen.measured.levels[typical_row]);
  if (judged.wrong == cause::accumulator && seen.measured.rms < most_from_accumulator) {
    fault.guesses.insert(fault.guesses.begin(), "Partial sums are being rounded: check the accumulator's dtype.");
  } else if (judged.wrong == cause::lone_step && !formats.empty()) {
    fault.guesses.push_back(
        formatted("It is even noise, as operands in {} give, and other layers do not seem to add it. "
                  "If that is intended, declare --precision.",
                  alternatives(formats)));
  }
}

diff_fault explain_pair(const measured_run& run, std::int64_t at, const judgement& judged) {
  const std::vector<tensor_pair>& pairs = run.paired.pairs;
  const tensor_pair& pair = pairs[at];
  const observation& seen = run.seen[at];
  if (seen.is == observation::kind::summaries) {
    diff_fault fault{explain_summaries(summaries_of(pair), judged.limit), pair.run_name, at, pair.rank};
    fault.measured.emplace_back("Only summaries were compared, so an earlier tensor may be wrong without showing it.");
    return fault;
  }
  if (pair.fault) {
    // Of replicas that disagree, aligning gives the worst, whose values say how.
    const bool values_too =
        pair.fault->kind == "replicas_disagree" && (judged.excess > 1 || seen.measured.nonfinite_errors > 0);
    return examine_structure(pairs, at, values_too ? std::optional(judged.expected) : std::nullopt);
  }
  const auto part = std::ranges::find(run.excused, at, &excused_part::position);
  const bool leaves_out = part != run.excused.end() && !seen.incomparable;
  diff_fault fault = examine(pairs, at, judged.expected, leaves_out ? part->elements : exclusion{});
  if (fault.pattern == "diffuse") add_cause(run, judged, fault);
  if (run.graph.exact) fault.evidence["unequal"] = seen.differing.count;
  return fault;
}

class explainer {
 public:
  explainer(const measured_run& run, const progress_callback& progress) : run_(run), progress_(progress) {}

  /// Examines them side by side, as far as the bound allows.
  void examine_all(const std::vector<std::int64_t>& positions, const std::vector<judgement>& judged) {
    std::vector<std::int64_t> fresh;
    for (const std::int64_t at : positions) {
      if (known_.size() < most_examined && known_.try_emplace(at).second) fresh.push_back(at);
    }
    std::atomic<std::int64_t> done = 0;
    for_each_batch(run_.paired.pairs, fresh, [&](std::span<const std::int64_t> batch) {
      for (const std::int64_t at : batch) known_.at(at) = explain_pair(run_, at, judged[at]);
      if (progress_) progress_("explaining", done += std::ssize(batch), std::ssize(fresh));
    });
  }

  /// Null if it was not examined.
  const diff_fault* of(std::int64_t at) const { return known_.contains(at) ? &known_.at(at) : nullptr; }

 private:
  const measured_run& run_;
  const progress_callback& progress_;
  std::map<std::int64_t, diff_fault> known_;
};

/// Of the tensors that seem to inherit their error, only a sharp rise to a large one is worth a look.
bool rises_sharply(const measured_run& run, const std::vector<judgement>& judged, std::int64_t at) {
  constexpr double sharp_rise = 3, large_error = 0.05;
  const observation& seen = run.seen[at];
  return judged[at].is == status::inherited && seen.is == observation::kind::floats && !seen.guessed &&
         seen.measured.rms > std::max(sharp_rise * run.seen[at - 1].measured.rms, large_error);
}

/// Whether any was found.
bool mark_own_patterns(measured_run& run, const std::vector<judgement>& judged, explainer& explained) {
  constexpr std::size_t most_looks = most_examined / 2;
  std::vector<std::int64_t> looks;
  for (std::int64_t at = 0; at < std::ssize(judged) && looks.size() < most_looks; ++at) {
    if (judged[at].is == status::fault || rises_sharply(run, judged, at)) looks.push_back(at);
  }
  explained.examine_all(looks, judged);

  // Any operation can make these out of another error.
  std::set<std::string> inheritable = {"diffuse", "region", "sparse", "offset"};
  bool found = false;
  for (const std::int64_t at : looks) {
    const bool is_new = inheritable.insert(explained.of(at)->pattern).second;
    run.seen[at].has_own_pattern = is_new && judged[at].is == status::inherited;
    found = found || run.seen[at].has_own_pattern;
  }
  return found;
}

/// The faults that a report can list, or name as recurrences. The first of each role is listed while there is room.
std::vector<std::int64_t> reportable_faults(const measured_run& run, const std::vector<judgement>& judged) {
  std::vector<std::int64_t> positions;
  std::set<int> roles;
  for (std::int64_t at = 0; at < std::ssize(judged); ++at) {
    if (judged[at].is != status::fault) continue;
    if (roles.size() < most_faults) roles.insert(run.graph.roles[at]);
    if (roles.contains(run.graph.roles[at])) positions.push_back(at);
  }
  return positions;
}

/// The same pattern in the same role, in a later layer or step, is the same bug.
bool add_recurrence(const measured_run& run, std::int64_t at, const diff_fault* again,
                    std::vector<diff_fault>& faults) {
  const auto same = std::ranges::find_if(faults, [&](const diff_fault& earlier) {
    return run.graph.roles[earlier.position] == run.graph.roles[at] && again != nullptr &&
           earlier.pattern == again->pattern;
  });
  if (same == faults.end()) return false;
  evidence_value& positions = same->evidence.try_emplace("again_at", std::vector<std::int64_t>()).first->second;
  std::get<std::vector<std::int64_t>>(positions).push_back(at);
  return true;
}

/// With edges, the last good tensor is one that fed the fault, and not just the one before it.
void add_path(const measured_run& run, const std::vector<judgement>& judged, diff_fault& fault) {
  if (const lineage* side = lineage_of(run, fault.position)) fault.path = side->path_to(fault.position);
  const std::vector<std::int64_t>* inputs = run.graph.inputs_of(fault.position);
  if (inputs == nullptr) return;
  std::int64_t latest = -1;
  for (const std::int64_t input : *inputs) latest = judged[input].is == status::ok ? std::max(latest, input) : latest;
  fault.last_good = latest < 0 ? std::nullopt : std::optional(run.paired.pairs[latest].run_name);
}

void word_recurrences(const measured_run& run, diff_fault& fault) {
  if (!fault.evidence.contains("again_at")) return;
  const auto& positions = std::get<std::vector<std::int64_t>>(fault.evidence.at("again_at"));
  fault.measured.push_back(formatted("It comes again at {}{}.", run.paired.pairs[positions.front()].run_name,
                                     positions.size() == 1 ? "" : formatted(" and {} more", positions.size() - 1)));
}

}  // namespace

judged_run find_faults(measured_run& run, const progress_callback& progress) {
  judged_run result{judge(run.seen, run.noise, run.graph)};
  explainer explained(run, progress);
  if (mark_own_patterns(run, result.judged, explained)) result.judged = judge(run.seen, run.noise, run.graph);
  explained.examine_all(reportable_faults(run, result.judged), result.judged);

  std::vector<diff_fault>& faults = result.faults;
  std::optional<std::string> last_good;
  for (std::int64_t at = 0; at < std::ssize(result.judged); ++at) {
    const judgement& judged = result.judged[at];
    if (judged.is == status::ok && faults.empty()) last_good = run.paired.pairs[at].run_name;
    if (judged.is == status::inherited) ++faults.back().inherited;
    if (judged.is != status::fault) continue;
    const diff_fault* fault = explained.of(at);
    if (add_recurrence(run, at, fault, faults) || fault == nullptr || faults.size() == most_faults) continue;
    faults.push_back(*fault);
    faults.back().weak = judged.wrong >= cause::uneven && judged.excess < clear_excess;
    faults.back().last_good = std::exchange(last_good, std::nullopt);
    add_path(run, result.judged, faults.back());
  }
  for (diff_fault& fault : faults) word_recurrences(run, fault);
  return result;
}

}  // namespace kernelscope::diagnose
