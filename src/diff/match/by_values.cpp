#include <utility>

#include "diff/match/channel_orders.hpp"
#include "diff/match/stages.hpp"

// Comparing every tensor with every other would take quadratic time. So each of the run's tensors tries a bounded
// number of the reference's: the next in its role, those after the last match, and those with the same fingerprint.

namespace kernelscope::diagnose::match {
namespace {

/// About a layer of operations, and a few that the engines order differently.
constexpr std::ptrdiff_t window_ahead = 32, window_behind = 8;
/// Up to this many combinations, all are tried.
constexpr std::size_t few_combinations = 20'000;
/// Tries for roles whose partner lies outside the window, in all.
constexpr std::size_t wide_search_budget = 100'000;
/// After this many misses in a row the run has gone wrong, and only one tensor in so many is searched for in earnest.
constexpr std::size_t patience = 32;
constexpr int tries_per_role = 3;
/// Constant tensors all have one fingerprint.
constexpr std::ptrdiff_t most_per_key = 4;
/// A tensor too small or too plain to be telling matches only this closely, and only in its place in the order.
constexpr double untelling_distance = 0.01;
/// About what f16 gives.
constexpr double least_noise = 2e-4;

/// Three keys, each the size and the signs of 24 differences between samples. Rounding to bf16 flips one sign in a
/// hundred, and one key that is intact is enough.
std::array<std::uint64_t, 3> fingerprint(const entry& tensor, open_tensors& files) {
  constexpr int key_bits = 24;
  const lazy_tensor values(tensor.first());
  std::array<std::uint64_t, 3> keys{};
  double previous = 0;
  for (int bit = 0; bit < 3 * key_bits && values.size() > 0; ++bit) {
    std::uint64_t& key = keys[bit / key_bits];
    if (key == 0) key = 3 * values.size() + bit / key_bits;
    const double value = values.at(sample_position(bit, values.size()), files);
    key = 2 * key + (value > std::exchange(previous, value));
  }
  return keys;
}

struct edge {
  std::size_t reference = 0, run = 0;
  sampled_distance match;
};

class value_search {
 public:
  explicit value_search(matching& state)
      : state_(state), open_(state.open_entries(reference_side)), roles_(state.side(run_side).roles.size()) {}

  std::vector<edge> find_edges() {
    const std::size_t combinations = state_.open_entries(run_side).size() * open_.size();
    if (combinations == 0) return {};
    try_all_ = combinations <= few_combinations;
    if (!try_all_) index_reference();
    for (std::size_t index = 0; index < state_.size(run_side); ++index) {
      state_.report_progress("pairing", index, state_.size(run_side));
      if (const auto partner = state_.partner(run_side, index)) cursor_ = *partner + 1;
      if (state_.is_open(run_side, index)) search(index);
    }
    return std::move(edges_);
  }

 private:
  struct role_history {
    std::optional<edge> last;
    int misses = 0;
  };

  void index_reference() {
    std::vector<int> taken(state_.side(reference_side).roles.size());
    for (const std::size_t index : open_) {
      state_.report_progress("sampling", index, state_.size(reference_side));
      const entry& tensor = state_.at(reference_side, index);
      if (taken[tensor.role]++ < tries_per_role) role_heads_.push_back(index);
      for (const std::uint64_t key : fingerprint(tensor, state_.values().files()))
        by_fingerprint_.emplace_back(key, index);
    }
    std::ranges::sort(by_fingerprint_);
  }

  void attempt(std::size_t reference, std::size_t run) {
    if (!state_.is_open(reference_side, reference) || std::ranges::count(tried_, reference) > 0) return;
    if (std::ssize(tried_) < 2 * window_ahead) tried_.push_back(reference);
    const sampled_distance match = state_.values().best(state_.tensors(members{{{reference}, {run}}}));
    state_.values().files().trim();
    if (!match.agrees() || (!match.telling && (match.distance > untelling_distance || reference != cursor_))) return;
    edges_.push_back({reference, run, match});
    if (!best_ || match.distance < best_->match.distance) best_ = edges_.back();
  }

  /// Whether the best match is as close as recent ones were, which a mere neighbour would not be.
  bool is_settled() const {
    return best_ && best_->match.distance <= std::min(close_distance, 1.5 * noise_ + least_noise);
  }

  void try_likely(std::size_t run) {
    const entry& tensor = state_.at(run_side, run);
    if (const auto& last = roles_[tensor.role].last) {
      const entry& earlier = state_.at(reference_side, last->reference);
      const std::int64_t layer = earlier.layer + tensor.layer - state_.at(run_side, last->run).layer;
      if (const auto next = state_.side(reference_side).find(earlier.role, layer, tensor.turn)) attempt(*next, run);
    }
    const auto next = std::ranges::lower_bound(open_, cursor_);
    if (next != open_.end()) attempt(*next, run);
    if (is_settled() || try_all_) return;
    for (const std::uint64_t key : fingerprint(tensor, state_.values().files())) {
      auto alike = std::ranges::lower_bound(by_fingerprint_, std::pair(key, std::size_t{0}));
      const auto end = alike + std::min(by_fingerprint_.end() - alike, most_per_key);
      for (; alike != end && alike->first == key && !is_settled(); ++alike) attempt(alike->second, run);
    }
  }

  void try_window(std::size_t run) {
    const auto near = around(open_, cursor_, try_all_ ? open_.size() : window_ahead);
    const auto middle = std::ranges::lower_bound(near, cursor_);
    const auto begin = middle - std::min(middle - near.begin(), try_all_ ? std::ssize(near) : window_behind);
    for (auto place = middle; place != near.end() && !is_settled(); ++place) attempt(*place, run);
    for (auto place = middle; place != begin && !is_settled(); --place) attempt(*(place - 1), run);
  }

  void search(std::size_t run) {
    tried_.clear();
    best_.reset();
    role_history& role = roles_[state_.at(run_side, run).role];
    try_likely(run);
    const bool hopeful = misses_ < patience && (role.last || role.misses < tries_per_role);
    if (try_all_ || hopeful || run % patience == 0) try_window(run);
    if (!best_ && !role.last && role.misses < tries_per_role && role_heads_.size() <= budget_) {
      budget_ -= role_heads_.size();
      for (const std::size_t head : role_heads_) attempt(head, run);
    }
    misses_ = best_ ? 0 : misses_ + 1;
    role.misses += !best_;
    if (!best_) return;
    role.last = best_;
    cursor_ = best_->reference + 1;
    // It may only double at a time, or a match with a mere neighbour would pass for noise.
    noise_ = std::clamp(best_->match.distance, 0.9 * noise_, 2 * noise_ + least_noise);
  }

  matching& state_;
  const indices open_;
  std::vector<role_history> roles_;
  std::vector<std::pair<std::uint64_t, std::size_t>> by_fingerprint_;
  indices role_heads_, tried_;
  std::vector<edge> edges_;
  bool try_all_ = false;
  std::size_t cursor_ = 0, misses_ = 0, budget_ = wide_search_budget;
  double noise_ = 0;
  std::optional<edge> best_;
};

/// The edges as links, without those whose tensors have a clearly better one.
std::vector<link> best_links(const matching& state, const std::vector<edge>& edges) {
  std::vector<sampled_distance> of_reference(state.size(reference_side)), of_run(state.size(run_side));
  for (const auto& [reference, run, match] : edges) {
    if (match.distance < of_reference[reference].distance) of_reference[reference] = match;
    if (match.distance < of_run[run].distance) of_run[run] = match;
  }
  std::vector<link> links;
  for (const auto& [reference, run, match] : edges) {
    if (of_reference[reference].clearly_beats(match) || of_run[run].clearly_beats(match)) continue;
    links.push_back({{{{reference}, {run}}}, pair_method::values, "the values agree", match});
  }
  return links;
}

}  // namespace

void link_by_values(matching& state) {
  const std::vector<edge> edges = value_search(state).find_edges();
  link_by_role(state, best_links(state, edges));
  learn_channel_orders(state);
  // With most tensors taken, the same windows reach much further.
  if (2 * edges.size() > state.open_entries(run_side).size() || !state.values().channel_orders().empty()) {
    link_by_role(state, best_links(state, value_search(state).find_edges()));
  }
  for (const bool may_be_faulty : {false, true}) {
    link_fused(state, may_be_faulty);
    complete_roles(state);
  }
}

}  // namespace kernelscope::diagnose::match
