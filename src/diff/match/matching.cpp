#include "diff/match/matching.hpp"

#include <numeric>
#include <utility>

#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::int64_t all_rows = std::numeric_limits<std::int64_t>::max();

std::int64_t valid_rows(const stored_tensor& tensor) {
  return number_attribute(tensor.attributes, io::trace_key::valid_rows).value_or(all_rows);
}

/// With at most `rows` rows or, without that, those that each copy declares valid.
piece whole_piece(const tensor_index& side, const entry& tensor, std::optional<std::int64_t> rows) {
  piece result{&side, &tensor};
  for (const stored_tensor* copy : tensor.copies) {
    lazy_tensor& values = result.copies.emplace_back(*copy);
    if (copy->shape.empty() || !tensor.has_values()) continue;
    values = values.sliced(0, 0, std::min(rows.value_or(valid_rows(*copy)), copy->shape[0]));
  }
  return result;
}

/// If both sides store as many rows, what either declares holds for both. Without ranks the verdict sees to that.
std::optional<std::int64_t> common_rows(const entry& reference, const entry& run) {
  const dims &a = reference.first().shape, &b = run.first().shape;
  if (a.empty() || b.empty() || a[0] != b[0]) return std::nullopt;
  if (reference.copies.size() == 1 && run.copies.size() == 1) return all_rows;
  return std::min(valid_rows(reference.first()), valid_rows(run.first()));
}

}  // namespace

std::span<const std::size_t> around(const indices& sorted, std::size_t place, std::size_t reach) {
  const auto middle = static_cast<std::size_t>(std::ranges::lower_bound(sorted, place) - sorted.begin());
  return std::span(sorted).first(std::min(middle + reach, sorted.size())).subspan(middle - std::min(middle, reach));
}

matching::matching(const tensor_set& reference, const tensor_set& run, const pairing_options& options)
    : sides_{tensor_index(reference), tensor_index(run)}, probe_(options.exact), progress_(options.progress) {
  links_.reserve(std::min(size(reference_side), size(run_side)));
  for (const std::size_t which : {reference_side, run_side}) {
    link_of_[which].assign(size(which), free);
    linked_equals_[which].resize(size(which));
    original_[which].resize(size(which));
    std::iota(original_[which].begin(), original_[which].end(), 0);
  }
}

void matching::mark_as_copy(std::size_t which, std::size_t index, std::size_t original) {
  original_[which][index] = original;
  linked_equals_[which][original] += linked_equals_[which][index];
}

bool matching::is_open(std::size_t which, std::size_t index) const {
  return original(which, index) == index && linked_equals_[which][index] == 0 && is_available(which, index);
}

bool matching::is_available(std::size_t which, std::size_t index) const {
  const entry& tensor = at(which, index);
  if (!is_free(which, index) || !tensor.has_values()) return false;
  const std::size_t head = sides_[which].series_of(index)[0];
  if (head == index || side(1 - which).is_stepped) return true;
  // A later step follows its first. A name that each layer reuses has neither steps nor a longer first tensor.
  if (side(which).is_stepped) return false;
  const bool other_repeats = side(1 - which).series.size() < size(1 - which);
  return other_repeats || tensor.size() == at(which, head).size();
}

indices matching::open_entries(std::size_t which) const {
  indices open;
  for (std::size_t index = 0; index < size(which); ++index) {
    if (is_open(which, index)) open.push_back(index);
  }
  return open;
}

std::optional<std::size_t> matching::partner(std::size_t which, std::size_t index) const {
  const auto found = link_of(which, index);
  return found ? std::optional(links_[*found].entries[1 - which][0]) : std::nullopt;
}

std::optional<std::size_t> matching::side_with_steps(const members& entries) const {
  const auto is_alone = [&](std::size_t which, std::size_t index) { return side(which).series_of(index).size() == 1; };
  for (const std::size_t which : {run_side, reference_side}) {
    const auto heads_free_steps = [&](std::size_t index) {
      const auto& series = side(which).series_of(index);
      return series.size() > 1 && series[0] == index && std::ranges::all_of(series, [&](std::size_t step) {
               return at(which, step).has_values() && (step == index || is_free(which, step));
             });
    };
    if (std::ranges::all_of(entries[1 - which], [&](std::size_t index) { return is_alone(1 - which, index); }) &&
        std::ranges::all_of(entries[which], heads_free_steps)) {
      return which;
    }
  }
  return std::nullopt;
}

tensor_group matching::tensors(const members& entries, std::optional<std::size_t> stepped_side) const {
  const auto rows =
      stepped_side ? std::nullopt : common_rows(at(reference_side, entries[0][0]), at(run_side, entries[1][0]));
  tensor_group group;
  for (const std::size_t which : {reference_side, run_side}) {
    for (const std::size_t index : entries[which]) {
      step_series& steps = (which == run_side ? group.run : group.reference).emplace_back();
      for (const std::size_t step : stepped_side == which ? side(which).series_of(index) : std::span(&index, 1)) {
        steps.push_back(whole_piece(side(which), at(which, step), rows));
      }
    }
  }
  if (narrow) narrow(group);
  return group;
}

void matching::assign(const link& joined, std::size_t value) {
  for (const std::size_t which : {reference_side, run_side}) {
    for (const std::size_t index : joined.entries[which]) {
      link_of_[which][index] = value;
      linked_equals_[which][original(which, index)] += value == free ? -1 : 1;
      if (joined.stepped_side != which) continue;
      for (const std::size_t step : side(which).series_of(index)) link_of_[which][step] = value;
    }
  }
}

void matching::add(link joined) {
  joined.stepped_side = side_with_steps(joined.entries);
  if (joined.stepped_side) {
    const tensor_group group = tensors(joined);
    const std::size_t which = *joined.stepped_side;
    const bool reused_name =
        is_available(which, side(which).series_of(joined.first(which))[1]) && !side(which).is_stepped;
    if (!group.has_values() || (group.is_fused() ? reused_name : probe_.cuts_into_steps(group).empty()))
      joined.stepped_side.reset();
  }
  assign(joined, links_.size());
  links_.push_back(std::move(joined));
}

link matching::remove(std::size_t link_index) {
  assign(links_[link_index], free);
  return std::exchange(links_[link_index], {});
}

const sampled_distance& matching::match_of(std::size_t link_index) {
  link& joined = links_[link_index];
  if (!joined.match) {
    const tensor_group group = tensors(joined);
    joined.match = group.has_values() ? probe_.best(group) : sampled_distance{0, false};
    probe_.files().trim();
  }
  return *joined.match;
}

void matching::report_progress(std::string_view stage, std::size_t done, std::size_t total) {
  probe_.files().trim();
  if (progress_) progress_(stage, static_cast<std::int64_t>(done), static_cast<std::int64_t>(total));
}

}  // namespace kernelscope::diagnose::match
