#pragma once

#include <tuple>

#include "core/layout.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::diagnose::match {

using indices = std::vector<std::size_t>;

/// One tensor of the model, however many ranks hold some of it.
struct entry {
  /// In order of rank.
  std::vector<const stored_tensor*> copies;
  /// The name without its repeat number.
  std::string_view stem;
  /// Equal for equal stems, and below the side's number of entries.
  std::size_t stem_number = 0;
  std::optional<std::int64_t> step;
  /// How often the stem came before, in this step if steps are known.
  std::int64_t occurrence = 0;

  /// Entries whose names differ only in the layer number share a role.
  std::size_t role = 0;
  /// The layer number, or `occurrence` for a name without one.
  std::int64_t layer = 0;
  /// Tells apart the entries of one role and layer: the step, or else the occurrence.
  std::int64_t turn = 0;
  /// What one trace point recorded over the steps.
  std::size_t series = 0;
  /// Whether some rank recorded only a summary, in watch mode.
  bool is_summary = false;

  const stored_tensor& first() const { return *copies[0]; }
  const std::string& name() const { return first().name; }
  /// Of the first copy: its elements, and the length of its last axis.
  std::int64_t size() const { return element_count(first().shape); }
  std::int64_t width() const { return first().shape.empty() ? 1 : first().shape[first().shape.size() - 1]; }
  bool has_values() const { return !is_summary; }
};

/// One side of a diff, with its ranks merged.
struct tensor_index {
  /// The set must outlive the index.
  explicit tensor_index(const tensor_set& set);

  std::optional<std::size_t> find(std::size_t role, std::int64_t layer, std::int64_t turn) const;
  const indices& series_of(std::size_t index) const { return series[entries[index].series]; }
  /// Whether most tensors have this role, as "t0", "t1" and so on do. Such numbers are not layers: they drift apart
  /// with each tensor that one side lacks.
  bool counts_tensors(std::size_t role) const { return set->ordered && 2 * roles[role].size() > entries.size(); }
  /// The number of ranks that ran, as far as the files show.
  int world_size() const { return static_cast<int>(ranks.size() + absent_ranks.size()); }

  const tensor_set* set;
  /// In execution order, if the set has one.
  std::vector<entry> entries;
  /// Indices into `entries`, in order.
  std::vector<indices> roles, series;
  /// Sorted. Empty if the files name no ranks.
  std::vector<int> ranks;
  /// Those below the highest rank or the stated world size that left no tensors.
  std::vector<int> absent_ranks;
  /// Whether someone chose to record, or to compare, only some of the ranks.
  bool ranks_were_chosen = false;
  /// Whether anything lies past step 0. Otherwise the side is one pass, which may cover all the other side's steps.
  bool is_stepped = false;

 private:
  void merge_ranks();
  void assign_roles();
  void list_series();
  void sort_by_role();

  /// Role, layer, turn and index of each entry, sorted.
  std::vector<std::tuple<std::size_t, std::int64_t, std::int64_t, std::size_t>> by_role_;
};

/// The value of a decimal attribute, if it is there.
std::optional<std::int64_t> number_attribute(const std::map<std::string, std::string>& attributes, const char* key);

}  // namespace kernelscope::diagnose::match
