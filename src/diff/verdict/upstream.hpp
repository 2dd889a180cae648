#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "diff/verdict/roles.hpp"

namespace kernelscope::diagnose {

/// What wrong tensors may have done to one that they feed.
struct harm {
  /// The largest error that one operation could spread over a row.
  double error = 0;
  bool nonfinite = false, misshapen = false;
};

/// The levels of the tensors so far, for the highest since any position.
template <std::size_t Count>
class history {
 public:
  using levels = std::array<double, Count>;

  void add(std::int64_t position, const levels& added) {
    for (std::size_t each = 0; each < Count; ++each) {
      std::vector<entry>& stack = stacks_[each];
      while (!stack.empty() && stack.back().level <= added[each]) stack.pop_back();
      stack.push_back({position, added[each]});
    }
  }

  levels highest_since(std::int64_t position) const {
    levels highest{};
    for (std::size_t each = 0; each < Count; ++each) {
      const auto first = std::ranges::lower_bound(stacks_[each], position, {}, &entry::position);
      if (first != stacks_[each].end()) highest[each] = first->level;
    }
    return highest;
  }

 private:
  struct entry {
    std::int64_t position;
    double level;
  };
  /// Only entries that no later one outdoes.
  std::array<std::vector<entry>, Count> stacks_;
};

/// The noise and the faults that reach each tensor, as the verdict walks along a run. It follows edges where a trace
/// has them. Elsewhere, what feeds a tensor came in its own layer: since the last tensor of its role.
class upstream {
 public:
  struct arrival {
    /// What a right operation may take over from its inputs.
    statistics noise{};
    std::optional<harm> wrong;
    /// How much further its role usually raises that noise, as far as edges show.
    double growth = 1;
  };

  /// The arguments must outlive it.
  upstream(std::span<const observation> seen, const run_graph& graph, const role_survey& roles);

  /// Each tensor arrives once, in order, and is then passed on. A copy does neither.
  arrival arrive(std::int64_t at);
  void pass_on(std::int64_t at, const arrival& came, bool is_wrong);
  void add_copy(std::int64_t at, std::int64_t original);

  bool is_first_of_role(std::int64_t at) const { return !last_of_role_[graph_.roles[at]]; }
  bool has_seen_noise() const { return noise_.highest_since(0)[typical_row] > 0; }

 private:
  std::int64_t layer_begin(std::int64_t at) const;
  arrival by_order(std::int64_t at) const;
  arrival by_edges(std::int64_t at, const std::vector<std::int64_t>& inputs) const;
  void add_fault(std::int64_t at);

  std::span<const observation> seen_;
  const run_graph& graph_;
  const role_survey& roles_;

  history<statistic_count> noise_;
  history<1> errors_;
  std::vector<std::optional<std::int64_t>> last_of_role_;
  /// Set from a fault until a whole layer has passed without one.
  std::optional<statistics> noise_before_fault_;
  std::int64_t last_wrong_ = -1, last_nonfinite_ = -1, last_misshapen_ = -1, recovered_at_ = 0;

  /// What each tensor passes along its edges.
  std::vector<arrival> passed_;
  /// By first step: the harm in any step so far, which a cache keeps.
  std::vector<std::optional<harm>> cached_harm_;
};

}  // namespace kernelscope::diagnose
