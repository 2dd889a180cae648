#include "diff/match/guess_score.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/text.hpp"
#include "diff/layout/names.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::int64_t magnitude_samples = 48;
constexpr double misfit = 0.02;

double log_magnitude(const stored_tensor& tensor, open_tensors& files) {
  const lazy_tensor values(tensor);
  std::vector<double> sizes;
  for (std::int64_t index = 0; index < std::min(magnitude_samples, values.size()); ++index) {
    const double value = values.at(sample_position(index, values.size()), files);
    if (std::isfinite(value) && value != 0) sizes.push_back(std::abs(value));
  }
  return sizes.empty() ? std::nan("") : std::log(median(sizes));
}

std::uint64_t bit_for(std::string_view text) { return std::uint64_t{1} << std::hash<std::string_view>()(text) % 64; }

double overlap(std::uint64_t a, std::uint64_t b) {
  return (a & b) == 0 ? 0 : static_cast<double>(std::popcount(a & b)) / std::popcount(a | b);
}

bool has_layers(const tensor_index& side, const entry& tensor) {
  const std::size_t count = side.roles[tensor.role].size();
  return count > side.series[tensor.series].size() && 2 * count <= side.entries.size();
}

}  // namespace

guess_score::guess_score(matching& state) {
  std::map<std::int64_t, std::size_t> offsets;
  for (const link& joined : state.links()) {
    if (joined.is_removed()) continue;
    const entry& reference = state.at(reference_side, joined.entries[reference_side][0]);
    const entry& run = state.at(run_side, joined.entries[run_side][0]);
    if (has_layers(state.side(reference_side), reference) && has_layers(state.side(run_side), run)) {
      ++offsets[reference.layer - run.layer];
    }
  }
  if (!offsets.empty()) {
    layer_offset_ = std::ranges::max_element(offsets, {}, [](const auto& one) { return one.second; })->first;
  }
  for (const std::size_t which : {reference_side, run_side}) {
    traits_[which].resize(state.size(which));
    for (const std::size_t index : state.open_entries(which)) {
      state.report_progress("sampling", index, state.size(which));
      traits_[which][index] = describe(state, which, index);
    }
  }
}

guess_score::traits guess_score::describe(matching& state, std::size_t which, std::size_t index) {
  const tensor_index& side = state.side(which);
  const entry& tensor = side.entries[index];
  traits result{.shape = squeezed(tensor.first().shape),
                .size = static_cast<double>(element_count(tensor.first().shape)),
                .ranks = static_cast<double>(tensor.copies.size()),
                .log_magnitude = log_magnitude(tensor.first(), state.values().files()),
                .layer = tensor.layer,
                .has_layer = has_layers(side, tensor),
                .floating = is_floating(tensor.first().type)};
  result.size_over_steps = result.size;
  const auto& series = side.series_of(index);
  if (series[0] == index && series.size() > 1 && !state.is_open(which, series[1])) {
    for (std::size_t step = 1; step < series.size(); ++step) {
      result.size_over_steps += static_cast<double>(element_count(side.entries[series[step]].first().shape));
    }
  }
  for (const std::string& word : words_of(normalised(tensor.stem))) {
    if (leading_digits(word) > 0) continue;
    result.initials |= bit_for(std::string_view(word).substr(0, 1));
    result.syllables |= bit_for(std::string_view(word).substr(0, 3));
  }
  return result;
}

double guess_score::of_shapes(const traits& reference, const traits& run) {
  if (reference.shape == run.shape) return 1;
  double least_surplus = std::numeric_limits<double>::infinity();
  for (int ways = 1; ways < 2 * run.ranks; ways *= 2) {
    for (const double wanted : {reference.size_over_steps, reference.size_over_steps * reference.ranks}) {
      const double held = run.size_over_steps * std::min<double>(ways, run.ranks);
      if (held >= wanted && wanted > 0) least_surplus = std::min(least_surplus, held / wanted - 1);
    }
  }
  if (std::isinf(least_surplus)) return 0;
  return std::max(0.9 - least_surplus, 0.2);
}

double guess_score::beyond_shapes(const traits& reference, const traits& run) const {
  double score = 0.3 * overlap(reference.initials, run.initials) + 0.4 * overlap(reference.syllables, run.syllables);
  const double apart = std::abs(reference.log_magnitude - run.log_magnitude);
  if (!std::isnan(apart)) score += 0.5 * std::max(0.0, 1 - apart);
  if (reference.has_layer && run.has_layer) score += reference.layer == run.layer + layer_offset_ ? 0.4 : -0.8;
  return reference.floating == run.floating ? score : score - 0.5;
}

double guess_score::of(std::size_t reference, std::size_t run) const {
  const traits& a = traits_[reference_side][reference];
  const traits& b = traits_[run_side][run];
  const double shapes = of_shapes(a, b);
  return shapes == 0 ? misfit : std::max(shapes + beyond_shapes(a, b), 2 * misfit);
}

double guess_score::of_parts(std::size_t which, std::size_t whole, const std::size_t* parts, std::size_t count) const {
  const traits& fused = traits_[which][whole];
  const traits& first = traits_[1 - which][parts[0]];
  if (fused.shape.empty() || first.shape.empty()) return 0;
  const auto width = [](const traits& tensor) {
    return tensor.shape.empty() ? 1.0 : static_cast<double>(tensor.shape[tensor.shape.size() - 1]);
  };
  double size = 0;
  double widths = 0;
  for (std::size_t part = 0; part < count; ++part) {
    size += traits_[1 - which][parts[part]].size_over_steps * first.ranks;
    widths += width(traits_[1 - which][parts[part]]) * first.ranks;
  }
  if (size != fused.size_over_steps * fused.ranks && widths != width(fused) * fused.ranks) return 0;
  double score = 0;
  for (std::size_t part = 0; part < count; ++part) {
    const traits& one = traits_[1 - which][parts[part]];
    score += (which == run_side ? beyond_shapes(one, fused) : beyond_shapes(fused, one)) / static_cast<double>(count);
  }
  // Less than the same shape would score, so that a whole tensor wins over parts that happen to add up.
  return std::max(0.85 + score, 0.0);
}

}  // namespace kernelscope::diagnose::match
