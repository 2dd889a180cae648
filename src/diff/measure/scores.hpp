#pragma once

#include <cstdint>
#include <vector>

#include "diff/align/pairing.hpp"
#include "diff/measure/token_set.hpp"

namespace kernelscope::diagnose {

/// A pair taken as scores: one row for each token, with a column for each thing that the token may choose.
class scores {
 public:
  /// With `last_position`, only the last token of each sequence counts.
  scores(const tensor_pair& pair, double roundoff, bool last_position);

  /// How the two sides' top k of a token compare.
  enum class outcome : std::uint8_t { same, tied, flipped };

  std::int64_t width() const { return width_; }
  std::int64_t tokens() const { return values_.run.view.size() / width_; }
  /// With no members yet.
  token_set no_tokens() const;

  /// For each k from 1 to `most`.
  std::vector<outcome> compare_top(std::int64_t token, std::int64_t most);
  /// Whether these are the token's best choices by one side's scores, as far as rounding and noise can tell.
  bool are_best(std::int64_t token, const std::vector<std::int64_t>& chosen, bool by_run);

 private:
  void read(std::int64_t token);

  pair_values values_;
  std::int64_t width_;
  double roundoff_;
  /// Of the token that was read last.
  std::vector<float> reference_, run_;
};

}  // namespace kernelscope::diagnose
