#include "diff/explain/finding.hpp"

#include "diff/explain/wording.hpp"
#include "diff/measure/summaries.hpp"

namespace kernelscope::diagnose {
namespace {

std::vector<earlier_tensor> earlier_of_same_size(const std::vector<tensor_pair>& pairs, std::int64_t position,
                                                 std::int64_t size) {
  constexpr std::int64_t most_looked_at = 2000;
  constexpr std::size_t most_kept = 32;
  std::vector<earlier_tensor> earlier;
  for (std::int64_t i = position - 1; i >= 0 && position - i <= most_looked_at && earlier.size() < most_kept; --i) {
    const tensor_pair& pair = pairs[i];
    if (!pair.read || is_summarised(pair) || element_count(pair.shape) != size) continue;
    earlier.push_back({pair.run_name, [&pair] { return pair.read().run; }});
  }
  return earlier;
}

/// Names the ranks that the wrong part came from.
void locate_origin(const tensor_pair& pair, diff_fault& fault) {
  fault.rank = pair.rank;
  const auto position = [&](const char* key) -> std::optional<dims> {
    const auto found = fault.evidence.find(key);
    if (found == fault.evidence.end()) return std::nullopt;
    return dims(std::get<std::vector<std::int64_t>>(found->second));
  };
  if (fault.rank) return;
  const std::vector<int> ranks =
      ranks_holding(pair, position("begin").value_or(unravel(0, pair.shape)), position("end").value_or(pair.shape));
  if (ranks.empty() || (ranks.size() > 1 && !position("begin"))) return;
  const std::vector<std::int64_t> numbers(ranks.begin(), ranks.end());
  if (ranks.size() == 1) fault.rank = ranks.front();
  fault.evidence["ranks"] = numbers;
  say(fault, "The wrong part comes from rank{} {}.", ranks.size() == 1 ? "" : "s", index_ranges(numbers));
}

}  // namespace

diff_fault examine(const std::vector<tensor_pair>& pairs, std::int64_t position, double noise,
                   const exclusion& excluded) {
  const tensor_pair& pair = pairs[position];
  const pair_values values = read_valid(pair);
  const failed_pair held(values.reference.view, values.run.view,
                         {noise, excluded, earlier_of_same_size(pairs, position, values.run.view.size())});
  diff_fault fault{explain(held), pair.run_name, position};
  fault.map = held.map;
  locate_origin(pair, fault);
  return fault;
}

diff_fault examine_structure(const std::vector<tensor_pair>& pairs, std::int64_t position,
                             std::optional<double> noise) {
  const tensor_pair& pair = pairs[position];
  diff_fault fault =
      noise ? examine(pairs, position, *noise) : diff_fault{{pair.fault->pattern}, pair.run_name, position};
  fault.measured.push_back(pair.fault->evidence);
  if (noise) std::rotate(fault.measured.begin() + 1, fault.measured.end() - 1, fault.measured.end());
  fault.evidence["kind"] = pair.fault->kind;
  fault.rank = pair.fault->rank ? pair.fault->rank : pair.rank;
  return fault;
}

}  // namespace kernelscope::diagnose
