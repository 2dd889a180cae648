#include "diff/layout/choose_layout.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace kernelscope::diagnose::match {
namespace {

using tally = std::map<std::string, std::set<std::size_t>>;

bool is_decisive(const std::vector<layout_option>& options, std::size_t choice) {
  const layout_option& chosen = options[choice];
  // Layouts that fit as well are the same one, or ignore values that repeat. If those kept the right tensors from
  // voting, a wrong one could take a layout that ignores its fault.
  if (chosen.match.telling && chosen.match.distance < close_distance) return true;
  return chosen.match.agrees() && std::ranges::all_of(options, [&](const layout_option& other) {
           return other.key == chosen.key || chosen.match.clearly_beats(other.match);
         });
}

outcome decide(const std::vector<layout_option>& options, const tally& votes) {
  if (options.empty()) return {};
  const auto votes_for = [&](const layout_option& one) {
    return votes.contains(one.key) ? votes.at(one.key).size() : 0;
  };
  const std::size_t own = best_option(options);
  const auto popular = std::ranges::max_element(options, {}, votes_for);
  const std::size_t support = votes_for(*popular);
  const auto usual = static_cast<std::size_t>(popular - options.begin());
  if (support == 0 || popular->key == options[own].key) {
    if (options[own].match.agrees()) return {own, basis::values};
    return {own, support > 0 ? basis::role : basis::none};
  }
  if (!options[own].match.clearly_beats(popular->match)) {
    return {usual, popular->match.agrees() ? basis::values : basis::role};
  }
  const bool alone = support >= 2 && votes_for(options[own]) <= 1 && votes.size() == 1 + votes_for(options[own]);
  return alone ? outcome{usual, basis::role, own} : outcome{own, basis::values};
}

}  // namespace

std::size_t best_option(const std::vector<layout_option>& options) {
  const auto best = std::ranges::min_element(options, {}, [](const auto& option) { return option.match.distance; });
  const auto first = std::ranges::find_if(options, [&](const layout_option& option) {
    return !best->match.clearly_beats(option.match) && option.match.agrees() == best->match.agrees();
  });
  return static_cast<std::size_t>(first - options.begin());
}

std::vector<outcome> choose_layouts(const std::vector<layout_options>& candidates) {
  std::unordered_map<std::string_view, tally> votes;
  for (const layout_options& one : candidates) {
    if (one.options.empty()) continue;
    const std::size_t own = best_option(one.options);
    if (is_decisive(one.options, own)) votes[one.role][one.options[own].key].insert(one.voter);
  }
  std::vector<outcome> outcomes(candidates.size());
  std::ranges::transform(candidates, outcomes.begin(), [&](auto& one) { return decide(one.options, votes[one.role]); });
  return outcomes;
}

}  // namespace kernelscope::diagnose::match
