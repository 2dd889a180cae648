#include <numeric>
#include <set>
#include <span>

#include "core/format.hpp"
#include "diff/layout/cuts.hpp"
#include "diff/layout/shapes.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Where the steps leave more rows than this uncovered, they are sought only near the two ends.
constexpr std::int64_t most_starts = 256;

using lengths = std::vector<std::int64_t>;

/// The plausible numbers of rows in each step, for a pass of `length` rows of `row` elements.
std::vector<lengths> row_counts(const step_series& steps, std::int64_t length, std::int64_t row) {
  std::vector<lengths> found;
  const auto add = [&](const lengths& rows) {
    if (rows.size() == steps.size() && std::ranges::count(found, rows) == 0) found.push_back(rows);
  };
  for (const bool split : {false, true}) {
    lengths rows;
    for (const piece& step : steps) {
      std::int64_t size = 0;
      for (const lazy_tensor& copy : std::span(step.copies).first(split ? step.copies.size() : 1)) size += copy.size();
      if (size == 0 || size % row != 0) break;
      rows.push_back(size / row);
    }
    add(rows);
  }
  // Padding hides the counts, but generation nearly always adds one token a step.
  const auto count = static_cast<std::int64_t>(steps.size());
  const bool has_prompt = steps.front().copies[0].size() > steps.back().copies[0].size();
  if (count == 1 || count > length || !(has_prompt || steps[0].side->is_stepped)) return found;
  for (const std::int64_t unfed : {0, 1}) {
    lengths rows(steps.size(), 1);
    if (has_prompt) rows[0] = std::max<std::int64_t>(length - count + 1 - unfed, 1);
    add(rows);
  }
  return found;
}

void add_cuts(int axis, std::int64_t length, const lengths& rows, bool from_middle, std::vector<step_cut>& cuts) {
  if (rows.size() == 1 && rows[0] != 1) return;
  const auto within_pass = [&](lengths ends) {
    ends.erase(std::ranges::upper_bound(ends, length), ends.end());
    return std::make_shared<const lengths>(std::move(ends));
  };
  lengths sums(rows.size());
  std::partial_sum(rows.begin(), rows.end(), sums.begin());
  const auto ends = within_pass(sums);
  if (ends->size() >= std::min<std::size_t>(rows.size(), 2)) {
    const std::int64_t spare = length - ends->back();
    const bool any_start = from_middle || (rows.size() > 1 && rows[0] == rows[1]);
    if (!any_start && rows.size() > 1 && spare > 0) cuts.push_back({axis, 0, ends});
    cuts.push_back({axis, spare, ends});
    for (std::int64_t start = spare - 1; any_start && start >= 0; --start) {
      if (spare - start > most_starts / 2) start = std::min(start, most_starts / 2);
      cuts.push_back({axis, start, ends});
    }
  }
  if (std::ranges::adjacent_find(rows, std::greater_equal()) == rows.end()) {
    if (const auto growing = within_pass(rows); growing->size() > 1) cuts.push_back({axis, 0, growing, true});
  }
}

}  // namespace

std::pair<std::int64_t, std::int64_t> step_cut::rows(std::size_t step) const {
  return {start + (growing || step == 0 ? 0 : (*ends)[step - 1]), start + (*ends)[step]};
}

piece step_cut::rows_of(const piece& pass, std::size_t step) const {
  const auto [begin, end] = rows(step);
  piece result = pass;
  for (lazy_tensor& copy : result.copies) copy = copy.sliced(axis, begin, end);
  return result;
}

std::string step_cut::key() const { return formatted("{} {} {} {} {}", axis, start, ends->front(), steps(), growing); }

std::vector<step_cut> step_cuts(const piece& pass, const step_series& steps) {
  std::vector<step_cut> cuts;
  const dims& shape = pass.copies[0].shape();
  const std::int64_t size = element_count(shape);
  if (size == 0 || !pass.has_equal_shapes() || squeezed(shape) == squeezed(steps[0].copies[0].shape())) return cuts;
  // A lone scalar is not the last element of a vector, nor a lone column the last of a matrix.
  const int axes = steps.size() == 1 ? shape.size() - 1 : shape.size();
  const bool from_middle = steps[0].source->step.value_or(0) > 0;
  for (int axis = 0; axis < axes; ++axis) {
    if (shape[axis] == 1) continue;
    for (const std::int64_t ranks : std::set<std::int64_t>{1, std::ssize(pass.copies)}) {
      for (const lengths& rows : row_counts(steps, shape[axis], size / shape[axis] * ranks))
        add_cuts(axis, shape[axis], rows, from_middle, cuts);
    }
  }
  return cuts;
}

}  // namespace kernelscope::diagnose::match
