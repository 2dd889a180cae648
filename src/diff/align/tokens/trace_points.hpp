#pragma once

#include "diff/align/tokens/token_axis.hpp"
#include "diff/layout/ranks.hpp"

namespace kernelscope::diagnose::match {

/// One place in the model, with what it recorded in each pass.
struct trace_point {
  indices entries;
  /// The elements for each token, or 0 if no entry has one axis that is surely the tokens'.
  std::int64_t row_size = 0;
  /// Whether its last axis is as long as the tokens too, as in attention scores.
  bool may_hold_keys = false;
  /// Whether each token has a matrix, as for several heads.
  bool has_heads = false;
};

/// One side's tensors, token by token.
struct token_rows {
  explicit token_rows(token_table tokens);

  bool has_rows(std::size_t index) const { return axes[index].has_value(); }
  /// For an entry that has rows: the token of each.
  const indices& tokens_of(std::size_t index) const { return table.lists[*table.list_of[index]].tokens; }

  struct place {
    std::size_t entry = 0;
    std::int64_t row = 0;
  };
  /// Those rows of one trace point, in that order along the first axis. Its source is the first one's entry.
  piece gather(const std::vector<place>& places) const;

  token_table table;
  /// In execution order.
  std::vector<trace_point> points;
  /// For each entry.
  indices point_of;
  std::vector<std::optional<token_axes>> axes;
  std::vector<bool> may_hold_padding;

 private:
  void find_points();
  void find_axes(trace_point& point);
  void find_padding();
};

}  // namespace kernelscope::diagnose::match
