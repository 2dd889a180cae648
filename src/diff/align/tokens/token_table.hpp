#pragma once

#include <set>

#include "diff/layout/tensor_index.hpp"

// What the attributes `positions` and `mask` say of the tokens that one side was fed.

namespace kernelscope::diagnose::match {

struct token {
  std::int64_t position = 0;
  bool is_padding = false;
  /// Its number in the vocabulary, if that was traced.
  std::optional<std::int64_t> id;
  /// The list that it was fed in.
  std::size_t feed = 0;
  std::size_t sequence = 0;
  /// Equal for the same token of the same sequence, on both sides. Unset for padding, and for a token of the run that
  /// the reference was not fed.
  std::optional<std::size_t> key;
};

/// The tokens that a tensor holds, as `batch` rows of `length`.
struct token_list {
  std::int64_t batch = 1, length = 0;
  /// Indices into `token_table::tokens`.
  indices tokens;
  /// The entries that hold their ids and their positions.
  std::optional<std::size_t> ids, positions;
};

/// One call of the model. It is a step, unless the trace does not count them.
struct forward_pass {
  /// Its entries.
  std::size_t begin = 0, end = 0;
  /// The lists that it was fed: one, or an encoder's and a decoder's. Other lists are rows picked from the first.
  indices feeds;
};

struct token_table {
  const tensor_index* side = nullptr;
  /// In the order in which they were fed.
  std::vector<token> tokens;
  std::vector<token_list> lists;
  std::vector<forward_pass> passes;
  /// For each entry.
  std::vector<std::optional<std::size_t>> list_of;
  /// The entries that are masks, or that list the rows which go on or their positions. They depend on how the tokens
  /// were batched, and what they say is used up in finding the rows.
  std::set<std::size_t> selectors;
  std::size_t sequence_count = 0;
  /// Why an attribute was of no use, for the first such.
  std::string problem;

  /// Adds the tokens of a pass, and returns their list.
  std::size_t add_feed(std::size_t pass, std::int64_t batch, std::vector<token> fed);
  std::size_t pass_of(std::size_t index) const;
  bool has_padding(const token_list& list) const;
  std::int64_t padding_count() const;
};

/// It has passes, but no tokens, for a side without the attributes or whose ranks were fed different tokens.
token_table read_tokens(const tensor_index& side);

/// Gives a side without the attributes the tokens of the other, if its shapes show that it holds them: in the same
/// steps with the same padding, or all in one pass.
void borrow_tokens(token_table& bare, const token_table& known);

/// Empty if the trace has none.
std::string_view text_attribute(const entry& tensor, const char* key);

}  // namespace kernelscope::diagnose::match
