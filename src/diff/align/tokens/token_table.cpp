#include "diff/align/tokens/token_table.hpp"

#include <algorithm>

#include "diff/align/tokens/token_axis.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A side holds the other's tokens if this share of its tensors has an axis for them. The rest may be logits or scores.
constexpr double least_fitting_share = 0.75;

/// Lets every entry hold the tokens of its pass, if enough have the shape for that. A single token fits any shape.
bool spread_over_entries(token_table& table) {
  std::int64_t tried = 0, fitting = 0;
  for (const forward_pass& pass : table.passes) {
    for (std::size_t index = pass.begin; index < pass.end && !pass.feeds.empty(); ++index) {
      const token_list& list = table.lists[pass.feeds[0]];
      table.list_of[index] = pass.feeds[0];
      if (list.tokens.size() == 1) continue;
      ++tried;
      fitting += possible_axes(valid_shape(table.side->entries[index].first()), list) ? 1 : 0;
    }
  }
  return tried > 0 && static_cast<double>(fitting) >= least_fitting_share * static_cast<double>(tried);
}

token_table with_same_steps(token_table table, const token_table& known) {
  for (std::size_t pass = 0; pass < known.passes.size(); ++pass) {
    if (known.passes[pass].feeds.empty()) continue;
    const token_list& list = known.lists[known.passes[pass].feeds[0]];
    std::vector<token> fed;
    for (const std::size_t index : list.tokens)
      fed.push_back({known.tokens[index].position, known.tokens[index].is_padding});
    table.add_feed(pass, list.batch, std::move(fed));
  }
  return table;
}

token_table with_one_pass(token_table table, const token_table& known) {
  std::vector<token> fed;
  for (const token& one : known.tokens) {
    if (!one.is_padding) fed.push_back({one.position});
  }
  // Steps of a batch interleave their sequences, which no single pass does.
  const auto jumps = [](const token& a, const token& b) { return b.position != 0 && b.position != a.position + 1; };
  if (!fed.empty() && std::ranges::adjacent_find(fed, jumps) == fed.end()) table.add_feed(0, 1, std::move(fed));
  return table;
}

}  // namespace

std::string_view text_attribute(const entry& tensor, const char* key) {
  const auto found = tensor.first().attributes.find(key);
  return found == tensor.first().attributes.end() ? std::string_view() : found->second;
}

std::size_t token_table::add_feed(std::size_t pass, std::int64_t batch, std::vector<token> fed) {
  token_list list{batch, std::ssize(fed) / batch};
  for (token& one : fed) {
    one.feed = lists.size();
    list.tokens.push_back(tokens.size());
    tokens.push_back(one);
  }
  passes[pass].feeds.push_back(lists.size());
  lists.push_back(std::move(list));
  return lists.size() - 1;
}

std::size_t token_table::pass_of(std::size_t index) const {
  return static_cast<std::size_t>(std::ranges::upper_bound(passes, index, {}, &forward_pass::end) - passes.begin());
}

bool token_table::has_padding(const token_list& list) const {
  return std::ranges::any_of(list.tokens, [&](std::size_t index) { return tokens[index].is_padding; });
}

std::int64_t token_table::padding_count() const { return std::ranges::count_if(tokens, &token::is_padding); }

void borrow_tokens(token_table& bare, const token_table& known) {
  std::vector<token_table> candidates;
  if (known.padding_count() > 0 && bare.passes.size() == known.passes.size())
    candidates.push_back(with_same_steps(bare, known));
  if (bare.passes.size() == 1) candidates.push_back(with_one_pass(bare, known));
  for (token_table& candidate : candidates) {
    if (!spread_over_entries(candidate)) continue;
    bare = std::move(candidate);
    return;
  }
}

}  // namespace kernelscope::diagnose::match
