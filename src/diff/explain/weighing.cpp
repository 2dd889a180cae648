#include "diff/explain/weighing.hpp"

#include "backend/copied_runs.hpp"
#include "backend/cpu/decode.hpp"
#include "diff/explain/scattered.hpp"
#include "diff/measure/local_scale.hpp"
#include "diff/measure/samples.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// The rows for the local scale are chosen among at most so many, since the start of each must be fetched.
constexpr std::int64_t most_candidates = 1 << 13;

/// Nothing on the host may read the values of the result.
operands operands_on_device(const tensor_view& reference, const tensor_view& run, stream on) {
  const sampled_places places = places_for_operands(reference.size(), reference.type());
  const copied_runs x(reference, places.reference, 1, on), y(run, places.run, 1, on);
  operands whole(x.view(), y.view());
  whole.reference = collapse(reference);
  whole.run = collapse(run);
  whole.shape = reference.shape();
  whole.size = reference.size();
  whole.columns = row_length(whole.shape);
  whole.rows = ceil_div(whole.size, whole.columns);
  return whole;
}

/// The copies of some runs, as the rows of a pair that is otherwise like the whole.
operands as_rows(const operands& whole, const tensor_view& reference, const tensor_view& run) {
  operands part = whole;
  part.reference = collapse(reference);
  part.run = collapse(run);
  part.shape = reference.shape();
  part.size = reference.size();
  part.rows = part.shape[0];
  part.columns = part.shape[1];
  part.excluded = {};
  return part;
}

/// Their flat indices.
indices starts_of_sampled_rows(const operands& whole, const tensor_view& reference, stream on) {
  indices candidates = scattered(whole.size / whole.columns, most_candidates);
  for (std::int64_t& row : candidates) row *= whole.columns;
  const copied_runs heads(reference, candidates, std::min(hashed_elements, whole.columns), on);
  indices starts = choose_rows(as_rows(whole, heads.view(), heads.view()));
  for (std::int64_t& chosen : starts) chosen = candidates[chosen];
  return starts;
}

local_scale scale_of(const operands& whole, const tensor_view& reference, const tensor_view& run, stream on) {
  // This gives the same without copies.
  const bool all_are_candidates = whole.rows <= most_candidates && whole.size % whole.columns == 0;
  if (all_are_candidates && !reference.device().is_gpu()) return local_scale(whole);

  const indices starts = starts_of_sampled_rows(whole, reference, on);
  const copied_runs x(reference, starts, whole.columns, on), y(run, starts, whole.columns, on);
  operands rows = as_rows(whole, x.view(), y.view());
  for (std::int64_t i = 0; i < rows.size && !whole.excluded.empty(); ++i) {
    rows.excluded.units.push_back(whole.excluded.holds(starts[i / rows.columns] + i % rows.columns));
  }
  return local_scale(rows);
}

}  // namespace

weighing::weighing(const tensor_view& reference, const tensor_view& run, exclusion excluded, stream on)
    : excluded_(std::move(excluded)), excluded_units_(excluded_.units.begin(), excluded_.units.end()) {
  const operands whole =
      reference.device().is_gpu() ? operands_on_device(reference, run, on) : operands(reference, run, excluded_);
  const local_scale scale = scale_of(whole, reference, run, on);
  typical_ = scale.typical();
  squared_columns_.assign(scale.squared_columns(), scale.squared_columns() + whole.columns);
  pair_ = {
      .reference = whole.reference,
      .run = whole.run,
      .size = whole.size,
      .rows = whole.rows,
      .columns = whole.columns,
      .prescale = whole.prescale,
      .reference_fill = whole.reference_fill,
      .run_fill = whole.run_fill,
      .highest_fill = static_cast<float>(std::max(whole.reference_fill, -least_usual_fill)),
      .is_wide = whole.prescale != 1 || !cpu::fits_float(reference.type()) || !cpu::fits_float(run.type()),
      .least_scale = scale.of_row(row{}),
      .squared_columns = squared_columns_.data(),
      .excluded = excluded_.empty() ? nullptr : excluded_units_.data(),
      .unit_count = std::ssize(excluded_units_),
      .unit_size = excluded_.unit_size,
      .unit_offset = excluded_.first,
  };
}

}  // namespace kernelscope::diagnose
