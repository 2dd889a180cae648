#include "diff/align/tokens/token_sample.hpp"

#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Enough rows to learn an order of channels from, and few enough to copy together from as many steps.
constexpr std::size_t sampled_tokens = 64;
/// Position 0 alone would mislead: there a rotation changes nothing, and attention returns V.
constexpr std::size_t fewest_tokens = 4;

/// The keys that a point has rows for, in the order in which they were recorded.
indices keys_of(const token_rows& side, const trace_point& point) {
  indices keys;
  for (const std::size_t index : point.entries) {
    if (!side.has_rows(index)) continue;
    for (const std::size_t one : side.tokens_of(index)) {
      if (const auto key = side.table.tokens[one].key) keys.push_back(*key);
    }
  }
  return keys;
}

/// The run's first tokens. A first pass that both sides had is taken whole, so that tensors without rows fit.
std::vector<bool> first_tokens(const token_table& run, const std::vector<std::optional<std::size_t>>& twins,
                               std::size_t key_bound) {
  std::vector<bool> chosen(key_bound);
  std::size_t count = 0;
  for (std::size_t pass = 0; pass < run.passes.size() && count < sampled_tokens; ++pass) {
    const bool is_whole = count == 0 && twins[pass];
    for (const std::size_t feed : run.passes[pass].feeds) {
      for (const std::size_t one : run.lists[feed].tokens) {
        const auto key = run.tokens[one].key;
        if (!key || chosen[*key] || (count == sampled_tokens && !is_whole)) continue;
        chosen[*key] = true;
        ++count;
      }
    }
    if (is_whole && count >= fewest_tokens) break;
  }
  return chosen;
}

std::vector<bool> choose_tokens(const both_rows& sides, const std::vector<std::optional<std::size_t>>& twins) {
  const token_table& run = sides[run_side].table;
  std::vector<bool> shared(sides[reference_side].table.tokens.size());
  for (const token& one : run.tokens) {
    if (one.key) shared[*one.key] = true;
  }
  std::vector<bool> chosen = first_tokens(run, twins, shared.size());
  // The last layer may keep only later tokens.
  for (const token_rows& side : sides) {
    for (const trace_point& point : side.points) {
      indices keys = keys_of(side, point);
      std::erase_if(keys, [&](std::size_t key) { return !shared[key]; });
      if (std::ranges::any_of(keys, [&](std::size_t key) { return chosen[key]; })) continue;
      for (const std::size_t key : std::span(keys).first(std::min(keys.size(), sampled_tokens))) chosen[key] = true;
    }
  }
  return chosen;
}

}  // namespace

token_sample::token_sample(const both_rows& sides, const std::vector<std::optional<std::size_t>>& twins) {
  const std::vector<bool> chosen = choose_tokens(sides, twins);
  for (const std::size_t which : {reference_side, run_side}) {
    const tensor_set& recorded = *sides[which].table.side->set;
    sets_[which] = {.path = recorded.path, .ordered = true, .attributes = recorded.attributes};
    for (std::size_t point = 0; point < sides[which].points.size(); ++point)
      add_point(which, sides[which], point, chosen);
  }
}

void token_sample::add_point(std::size_t which, const token_rows& side, std::size_t point,
                             const std::vector<bool>& chosen) {
  const indices& entries = side.points[point].entries;
  std::map<std::size_t, token_rows::place> by_key;
  for (const std::size_t index : entries) {
    for (std::int64_t row = 0; side.has_rows(index) && row < std::ssize(side.tokens_of(index)); ++row) {
      const auto key = side.table.tokens[side.tokens_of(index)[row]].key;
      if (key && chosen[*key]) by_key.try_emplace(*key, index, row);
    }
  }
  indices& keys = keys_[which].emplace_back();
  std::vector<token_rows::place> places;
  for (const auto& [key, place] : by_key) {
    keys.push_back(key);
    places.push_back(place);
  }

  const entry& first = side.table.side->entries[entries[0]];
  const piece rows = places.empty() ? piece{} : side.gather(places);
  for (std::size_t copy = 0; copy < (places.empty() ? first : *rows.source).copies.size(); ++copy) {
    stored_tensor& tensor = sets_[which].tensors.emplace_back(places.empty() ? *first.copies[copy] : rows.stored(copy));
    points_[which].push_back(point);
    tensor.name = first.name();
    tensor.attributes.erase(io::trace_key::step);
    if (places.empty()) continue;
    tensor.attributes.erase(io::trace_key::valid_rows);
    tensor.shape = rows.copies[copy].shape();
    tensor.read = [values = rows.copies[copy]] { return values.read(); };
  }
}

std::size_t token_sample::point_of(std::size_t which, const entry& sampled) const {
  return points_[which][static_cast<std::size_t>(&sampled.first() - sets_[which].tensors.data())];
}

void token_sample::narrow(tensor_group& group) const {
  std::vector<std::pair<piece*, const indices*>> pieces;
  for (const std::size_t which : {reference_side, run_side}) {
    for (step_series& steps : which == run_side ? group.run : group.reference) {
      const indices& keys = keys_[which][point_of(which, *steps[0].source)];
      if (steps.size() > 1 || keys.empty()) return;
      pieces.emplace_back(steps.data(), &keys);
    }
  }
  indices common = *pieces[0].second;
  for (const auto& [tensor, keys] : pieces)
    std::erase_if(common, [&keys = *keys](std::size_t key) { return !std::ranges::binary_search(keys, key); });
  for (const auto& [tensor, keys] : pieces) {
    if (common.empty() || keys->size() == common.size()) continue;
    std::vector<std::int64_t> rows;
    for (const std::size_t key : common) rows.push_back(std::ranges::lower_bound(*keys, key) - keys->begin());
    for (lazy_tensor& copy : tensor->copies) copy = copy.picked(0, rows);
  }
}

}  // namespace kernelscope::diagnose::match
