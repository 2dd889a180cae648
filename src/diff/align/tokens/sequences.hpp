#pragma once

#include "diff/align/tokens/token_table.hpp"

namespace kernelscope::diagnose::match {

/// The first place at which a sequence has other ids on the two sides.
struct different_tokens {
  /// Indices of tokens.
  std::size_t reference = 0, run = 0;
  /// Whether neither side can have generated it. Then the sequence is compared all the same, and the difference is the
  /// fault. Otherwise it is compared up to there.
  bool in_prompt = false;
  /// Whether that side's next tokens are those that the other has from here on, as when only one adds a start token.
  bool reference_has_more = false, run_has_more = false;
};

struct shared_tokens {
  /// Keys lie below this.
  std::size_t key_count = 0;
  /// In the run's order of sequences.
  std::vector<different_tokens> differences;
};

/// Finds each side's sequences and which of them are the same, and sets each token's `sequence` and `key`.
shared_tokens match_sequences(token_table& reference, token_table& run);

}  // namespace kernelscope::diagnose::match
