// From a link between trace points to the rows of recorded tensors.

#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/tokens/token_alignment.hpp"
#include "diff/align/tokens/token_wording.hpp"

namespace kernelscope::diagnose::match {
namespace {

using place = token_rows::place;

/// Finds the row that a trace point has for a token.
class row_finder {
 public:
  row_finder(const token_rows& side, std::size_t point) : side_(side) {
    for (const std::size_t index : side.points[point].entries) {
      for (std::int64_t row = 0; side.has_rows(index) && row < std::ssize(side.tokens_of(index)); ++row) {
        if (const auto key = side.table.tokens[side.tokens_of(index)[row]].key) rows_.emplace_back(*key, index, row);
      }
    }
    std::ranges::sort(rows_);
  }

  bool is_empty() const { return rows_.empty(); }

  /// In the pass, if one is given. Otherwise where the token first came.
  std::optional<place> find(std::size_t key, std::optional<std::size_t> pass) const {
    const std::size_t begin = pass ? side_.table.passes[*pass].begin : 0;
    const auto found = std::ranges::lower_bound(rows_, std::tuple(key, begin, std::int64_t{0}));
    if (found == rows_.end()) return std::nullopt;
    const auto [held, index, row] = *found;
    if (held != key || (pass && index >= side_.table.passes[*pass].end)) return std::nullopt;
    return place{index, row};
  }

 private:
  const token_rows& side_;
  std::vector<std::tuple<std::size_t, std::size_t, std::int64_t>> rows_;
};

/// The rows that one of the run's passes has in common with the reference, for each side and each fused part.
struct common_rows {
  std::array<std::vector<std::vector<place>>, 2> places;
  /// As the run numbers them.
  indices tokens;
};

common_rows find_common_rows(const token_rows& run, std::size_t index,
                             const std::array<std::vector<row_finder>, 2>& finders, std::optional<std::size_t> twin) {
  const std::array<std::optional<std::size_t>, 2> passes{twin, run.table.pass_of(index)};
  common_rows result;
  for (const std::size_t which : {reference_side, run_side}) result.places[which].resize(finders[which].size());
  std::array<std::vector<place>, 2> found;
  for (const std::size_t one : run.tokens_of(index)) {
    const auto key = run.table.tokens[one].key;
    if (!key) continue;
    for (const std::size_t which : {reference_side, run_side}) {
      found[which].clear();
      for (const row_finder& finder : finders[which]) {
        std::optional<place> row = finder.find(*key, passes[which]);
        // The reference may have kept the row in another pass over the same token.
        if (!row && which == reference_side) row = finder.find(*key, std::nullopt);
        if (row) found[which].push_back(*row);
      }
    }
    if (!std::ranges::equal(found, finders, {}, std::ranges::size, std::ranges::size)) continue;
    result.tokens.push_back(one);
    for (const std::size_t which : {reference_side, run_side}) {
      for (std::size_t part = 0; part < found[which].size(); ++part)
        result.places[which][part].push_back(found[which][part]);
    }
  }
  return result;
}

bool is_whole_tensor(const token_rows& side, const std::vector<place>& places) {
  for (std::int64_t row = 0; row < std::ssize(places); ++row) {
    if (places[row].entry != places[0].entry || places[row].row != row) return false;
  }
  return places.size() == side.tokens_of(places[0].entry).size();
}

/// The entries, if their rows line up as they were recorded.
std::optional<members> whole_tensors(const both_rows& sides, const common_rows& rows) {
  members entries;
  bool are_leading = true, have_one_shape = true;
  const dims& first = sides[run_side].table.side->entries[rows.places[run_side][0][0].entry].first().shape;
  for (const std::size_t which : {reference_side, run_side}) {
    for (const std::vector<place>& places : rows.places[which]) {
      if (!is_whole_tensor(sides[which], places)) return std::nullopt;
      const std::size_t index = entries[which].emplace_back(places[0].entry);
      const dims& shape = sides[which].table.side->entries[index].first().shape;
      are_leading = are_leading && sides[which].axes[index]->are_leading(shape);
      have_one_shape = have_one_shape && shape == first;
    }
  }
  return are_leading || have_one_shape ? std::optional(entries) : std::nullopt;
}

linked_tensors gathered(const both_rows& sides, const common_rows& rows) {
  linked_tensors result{.rows = positions_text(sides[run_side].table, rows.tokens)};
  for (const std::vector<place>& places : rows.places[reference_side])
    result.tensors.reference.push_back({sides[reference_side].gather(places)});
  for (const std::vector<place>& places : rows.places[run_side])
    result.tensors.run.push_back({sides[run_side].gather(places)});
  std::set<std::size_t> steps;
  for (const place& row : rows.places[reference_side][0]) steps.insert(row.entry);
  if (steps.size() > 1) add_layout(result.rows, formatted("from {} steps of the reference", steps.size()));
  return result;
}

/// Square matrices for each head may be scores, unless the other side has the same rows in a shape that is not.
bool can_line_up(const both_rows& sides, const members& points) {
  const trace_point& reference = sides[reference_side].points[points[reference_side][0]];
  const trace_point& run = sides[run_side].points[points[run_side][0]];
  if (!reference.may_hold_keys && !run.may_hold_keys) return true;
  const bool is_fused = points[reference_side].size() + points[run_side].size() > 2;
  return (is_fused || reference.row_size == run.row_size) &&
         !(reference.may_hold_keys && run.may_hold_keys && (reference.has_heads || run.has_heads));
}

std::optional<std::size_t> entry_in_pass(const token_rows& side, std::size_t point, std::size_t pass) {
  const indices& entries = side.points[point].entries;
  const auto found = std::ranges::lower_bound(entries, side.table.passes[pass].begin);
  if (found == entries.end() || *found >= side.table.passes[pass].end) return std::nullopt;
  return *found;
}

}  // namespace

std::vector<linked_tensors> token_alignment::expand(const matching& sampled) {
  std::vector<linked_tensors> result;
  for (const link& joined : sampled.links()) {
    if (!joined.is_removed()) expand(sampled, joined, result);
  }
  return result;
}

void token_alignment::expand(const matching& sampled, const link& joined, std::vector<linked_tensors>& result) {
  const both_rows& sides = *sides_;
  members points;
  std::array<std::vector<row_finder>, 2> finders;
  for (const std::size_t which : {reference_side, run_side}) {
    for (const std::size_t index : joined.entries[which]) {
      points[which].push_back(sample_->point_of(which, sampled.at(which, index)));
      finders[which].emplace_back(sides[which], points[which].back());
    }
  }
  const token_rows& run = sides[run_side];
  const bool lines_up = can_line_up(sides, points);
  std::vector<bool> compared_keys(shared_.key_count);
  for (const std::size_t index : run.points[points[run_side][0]].entries) {
    const std::optional<std::size_t> twin = twins_[run.table.pass_of(index)];
    const auto in_twin = twin ? entry_in_pass(sides[reference_side], points[reference_side][0], *twin) : std::nullopt;
    const bool has_rows = lines_up && run.has_rows(index) && !finders[reference_side][0].is_empty() &&
                          (!in_twin || sides[reference_side].has_rows(*in_twin));
    const common_rows rows = has_rows ? find_common_rows(run, index, finders, twin) : common_rows{};
    if (has_rows && rows.tokens.empty()) continue;
    const std::optional<members> whole = has_rows ? whole_tensors(sides, rows) : tensors_without_rows(points, index);
    if (!has_rows && !whole) continue;

    result.push_back(whole ? linked_tensors{.tensors = recorded_.tensors(link{*whole})} : gathered(sides, rows));
    result.back().origin = &joined;
    for (const std::size_t one : rows.tokens) compared_keys[run.table.tokens[one].key.value_or(0)] = true;
    for (const std::vector<place>& part : rows.places[run_side])
      count_rows(sampled, run_side, part[0].entry, part.size());
    for (const std::size_t which : {reference_side, run_side}) {
      for (std::size_t part = 0; !has_rows && part < points[which].size(); ++part)
        mark_compared(sampled, which, (*whole)[which][part]);
    }
  }
  // The reference's rows count by their tokens: one that it computed several times is needed once.
  const token_rows& reference = sides[reference_side];
  const auto is_compared = [&](std::size_t one) {
    const std::optional<std::size_t> key = reference.table.tokens[one].key;
    return key && compared_keys[*key];
  };
  for (const std::size_t point : points[reference_side]) {
    for (const std::size_t index : reference.points[point].entries) {
      if (reference.has_rows(index))
        count_rows(sampled, reference_side, index, std::ranges::count_if(reference.tokens_of(index), is_compared));
    }
  }
}

/// They are the same only in passes that were fed the same batch, or that were fed no tokens.
std::optional<members> token_alignment::tensors_without_rows(const members& points, std::size_t run_index) {
  const both_rows& sides = *sides_;
  const token_table& run = sides[run_side].table;
  const std::size_t run_pass = run.pass_of(run_index);
  if (element_count(run.side->entries[run_index].first().shape) == 0) return std::nullopt;
  const token_table& reference = sides[reference_side].table;
  const std::size_t reference_index = sides[reference_side].points[points[reference_side][0]].entries[0];
  const std::size_t first_pass = reference.pass_of(reference_index);
  const indices& run_entries = sides[run_side].points[points[run_side][0]].entries;
  // What a run of several passes computes only once, as an encoder's output, does not depend on their tokens.
  const bool comes_once = run_entries.size() == 1 && run.passes.size() > 1 &&
                          run.side->entries[run_index].size() == reference.side->entries[reference_index].size();
  const bool lacks_tokens = comes_once || run.passes[run_pass].feeds.empty() ||
                            (reference.passes[first_pass].feeds.empty() && run_index == run_entries[0]);
  const std::array<std::optional<std::size_t>, 2> passes{lacks_tokens ? first_pass : twins_[run_pass], run_pass};
  members entries;
  for (const std::size_t which : {reference_side, run_side}) {
    for (const std::size_t point : points[which]) {
      const auto index = passes[which] ? entry_in_pass(sides[which], point, *passes[which]) : std::nullopt;
      if (!index || sides[which].may_hold_padding[*index]) {
        without_rows_.push_back(run_index);
        return std::nullopt;
      }
      entries[which].push_back(*index);
    }
  }
  return entries;
}

void token_alignment::mark_compared(const matching& sampled, std::size_t which, std::size_t index) {
  const token_rows& side = (*sides_)[which];
  const std::size_t point = sampled_entries_[which][side.point_of[index]];
  compared_[which].emplace(sampled.original(which, point), side.table.pass_of(index));
}

void token_alignment::count_rows(const matching& sampled, std::size_t which, std::size_t index, std::size_t compared) {
  if (compared == 0) return;
  mark_compared(sampled, which, index);
  const token_rows& side = (*sides_)[which];
  const auto is_real = [&](std::size_t one) { return !side.table.tokens[one].is_padding; };
  if (std::cmp_less(compared, std::ranges::count_if(side.tokens_of(index), is_real)))
    partly_compared_.push_back(side.table.side->entries[index].name());
}

}  // namespace kernelscope::diagnose::match
