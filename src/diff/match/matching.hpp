#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "diff/align/pairing.hpp"
#include "diff/layout/probe.hpp"

namespace kernelscope::diagnose::match {

/// Indices of the two sides, in arrays of two.
inline constexpr std::size_t reference_side = 0;
inline constexpr std::size_t run_side = 1;

/// How many tensors show whether an error spreads: enough to get past K and V to what reads Q.
inline constexpr std::size_t following_tensors = 3;
/// Noise seldom grows by more than this over so few tensors.
inline constexpr double noise_growth = 2.5;

/// For each side, one entry, or the parts of what the other side has fused.
using members = std::array<indices, 2>;

/// Up to `reach` of the `sorted` entries on each side of `place`.
std::span<const std::size_t> around(const indices& sorted, std::size_t place, std::size_t reach);

/// Entries that are the same tensor. Their layout is settled later.
struct link {
  members entries;
  pair_method method = pair_method::name;
  std::string reason;
  /// Measured when first needed.
  std::optional<sampled_distance> match;
  declared_layout declared;
  /// The side, if any, whose entries stand for all their steps.
  std::optional<std::size_t> stepped_side;

  std::size_t first(std::size_t which) const { return entries[which][0]; }
  bool is_fused() const { return entries[reference_side].size() + entries[run_side].size() > 2; }
  bool is_removed() const { return entries[run_side].empty(); }
};

/// Which entries belong together. Each stage links some of those that are still free.
class matching {
 public:
  matching(const tensor_set& reference, const tensor_set& run, const pairing_options& options);
  matching(const matching&) = delete;
  matching& operator=(const matching&) = delete;

  const tensor_index& side(std::size_t which) const { return sides_[which]; }
  const entry& at(std::size_t which, std::size_t index) const { return sides_[which].entries[index]; }
  std::size_t size(std::size_t which) const { return sides_[which].entries.size(); }

  bool is_free(std::size_t which, std::size_t index) const { return link_of_[which][index] == free; }
  bool has_free(std::size_t which) const { return std::ranges::count(link_of_[which], free) > 0; }
  bool is_ignored(std::size_t which, std::size_t index) const { return link_of_[which][index] == ignored; }
  /// Free, with values, and not a later step, which goes with its first.
  bool is_available(std::size_t which, std::size_t index) const;
  /// Available, and the first of its equals, none of which has a partner. Only these are paired by values or order.
  bool is_open(std::size_t which, std::size_t index) const;
  indices open_entries(std::size_t which) const;
  /// The first entry of its side that holds the same values.
  std::size_t original(std::size_t which, std::size_t index) const { return original_[which][index]; }
  std::optional<std::size_t> link_of(std::size_t which, std::size_t index) const {
    return link_of_[which][index] < ignored ? std::optional(link_of_[which][index]) : std::nullopt;
  }
  /// The first entry on the other side of an entry's link.
  std::optional<std::size_t> partner(std::size_t which, std::size_t index) const;
  const entry& first_of(const link& joined, std::size_t which) const { return at(which, joined.first(which)); }
  /// Removed links stay in the list, so that indices hold.
  const std::vector<link>& links() const { return links_; }

  void add(link joined);
  link remove(std::size_t link_index);
  void mark_as_copy(std::size_t which, std::size_t index, std::size_t original);
  void ignore(std::size_t which, std::size_t index) { link_of_[which][index] = ignored; }

  /// The tensors, with their steps, that a link has, or that one of these entries would have.
  tensor_group tensors(const link& joined) const { return tensors(joined.entries, joined.stepped_side); }
  tensor_group tensors(const members& entries) const { return tensors(entries, side_with_steps(entries)); }
  const sampled_distance& match_of(std::size_t link_index);

  probe& values() { return probe_; }
  void report_progress(std::string_view stage, std::size_t done, std::size_t total);

  std::vector<std::string> notes, partly_compared;
  /// If set, it leaves each group of tensors only the rows that they have in common.
  std::function<void(tensor_group&)> narrow;

 private:
  static constexpr std::size_t free = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t ignored = free - 1;

  std::optional<std::size_t> side_with_steps(const members& entries) const;
  tensor_group tensors(const members& entries, std::optional<std::size_t> stepped_side) const;
  void assign(const link& joined, std::size_t value);

  std::array<tensor_index, 2> sides_;
  std::array<indices, 2> link_of_, original_;
  /// For each original, how many of its equals have a partner.
  std::array<std::vector<int>, 2> linked_equals_;
  std::vector<link> links_;
  probe probe_;
  progress_callback progress_;
};

}  // namespace kernelscope::diagnose::match
