#include "diff/verdict/divergence.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose {
namespace {

/// A step's token ids and its embeddings are among its first tensors.
constexpr std::int64_t inputs_of_step = 3;

}  // namespace

std::optional<exclusion> divergence::advance(std::int64_t position) {
  if (all_sequences_) return std::nullopt;
  if (tokens_.empty()) return exclusion{};
  // The first role comes once a step, unless it comes as often as the routers do.
  if (router_ && seen_[position].role == seen_.front().role && seen_.front().role_count < seen_[*router_].role_count) {
    tokens_ = sequences_;
    step_start_ = position;
  }
  const tensor_pair& pair = pairs_[position];
  if (seen_[position].is == observation::kind::nothing || seen_[position].is == observation::kind::summaries)
    return exclusion{};
  exclusion excluded = tokens_.within(read_valid(pair).run.view.shape());
  if (excluded.empty()) return excluded;
  if (among_experts_ && element_count(pair.shape) > 2 * element_count(pairs_[*router_].shape)) among_experts_ = false;
  return std::ranges::count(excluded.units, false) == 0 ? std::nullopt : std::optional(excluded);
}

bool divergence::excuses(std::int64_t position) {
  if (among_experts_) return true;
  // A rerouted token's scores are not comparable, and neither is the token that they choose.
  all_sequences_ = step_start_ && position - *step_start_ < inputs_of_step;
  return all_sequences_;
}

std::optional<diff_note> divergence::follow(std::int64_t position, double limit) {
  const std::optional<near_tie> tie = near_tie_search{pairs_, seen_, tokens_}.find(position, limit);
  if (!tie) return std::nullopt;
  const std::vector<std::int64_t> rows = tie->tokens.indices();
  tokens_.add(tie->tokens);
  if (tie->ends_step) {
    sequences_.add(tie->tokens);
    all_sequences_ = rows.size() == tie->tokens.members.size();
  } else {
    router_ = tie->position;
    among_experts_ = true;
  }
  const char* sequel = "Those rows are set aside, and the others are still checked.";
  if (!tie->ends_step) sequel = "Those rows are set aside. Their error leaks, so the others are held to wider limits.";
  if (all_sequences_) sequel = "From here the runs follow different tokens: feed both the same ones to check more.";
  return diff_note{"near_tie", pairs_[tie->position].run_name,
                   formatted("Rounding flips a near-tie for the top {} in row{} {} of {}, which changes {}. {}", tie->k,
                             rows.size() == 1 ? "" : "s", index_ranges(rows), tie->tokens.members.size(),
                             pairs_[position].run_name, sequel)};
}

}  // namespace kernelscope::diagnose
