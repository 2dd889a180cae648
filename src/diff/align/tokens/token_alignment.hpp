#pragma once

#include <set>

#include "diff/align/stages.hpp"
#include "diff/align/tokens/sequences.hpp"
#include "diff/align/tokens/token_sample.hpp"

// Two sides may cut the same tokens into other steps and batches, pad them, or keep only some. Then trace points are
// matched once, on a sample of the tokens that both have. Each of the run's tensors is compared in its real tokens,
// with the reference's rows for those, from whichever steps hold them.

namespace kernelscope::diagnose::match {

class token_alignment {
 public:
  /// `recorded` has the two sides as they are, with nothing linked, and must outlive this.
  token_alignment(const matching& recorded, bool exact);

  /// False if a side's tokens are unknown, or if both were fed the same steps without padding.
  bool is_needed() const { return sample_.has_value(); }
  const token_sample& sample() const { return *sample_; }

  /// Comes before any linking, so that masks and lists of rows pair with nothing.
  void set_aside_selectors(matching& sampled);
  /// Links the tensors that hold the ids, and those that hold the positions, however little they agree.
  void link_inputs(matching& sampled) const;
  /// The recorded tensors that the links between trace points stand for.
  std::vector<linked_tensors> expand(const matching& sampled);
  /// Adds what was left out, and that the sides were fed different tokens.
  void report(pairing& result) const;
  /// After `expand`, for a recorded entry: whether it was compared, holds no tokens, selects rows, repeats one that was
  /// compared, or is ignored.
  bool is_accounted_for(const matching& sampled, std::size_t which, std::size_t index) const;

 private:
  void find_twins();
  bool has_same_steps() const;
  const different_tokens* different_prompt() const;
  /// A token of each side: where the prompts differ, or else the first that they share.
  std::optional<std::array<std::size_t, 2>> first_counterparts() const;
  void expand(const matching& sampled, const link& joined, std::vector<linked_tensors>& result);
  std::optional<members> tensors_without_rows(const members& points, std::size_t run_index);
  void mark_compared(const matching& sampled, std::size_t which, std::size_t index);
  void count_rows(const matching& sampled, std::size_t which, std::size_t index, std::size_t compared);

  const matching& recorded_;
  std::optional<both_rows> sides_;
  shared_tokens shared_;
  std::vector<std::string> notes_, partly_compared_;
  /// For each of the run's passes, the reference's that was fed the same batch.
  std::vector<std::optional<std::size_t>> twins_;
  std::optional<token_sample> sample_;
  /// For each side's points, its entry among the sampled.
  std::array<indices, 2> sampled_entries_;
  /// For each side, the first of the equal sampled entries and the pass, of each tensor that was compared.
  std::array<std::set<std::pair<std::size_t, std::size_t>>, 2> compared_;
  /// The run's tensors that have a partner, but no rows to line up with it.
  indices without_rows_;
};

}  // namespace kernelscope::diagnose::match
