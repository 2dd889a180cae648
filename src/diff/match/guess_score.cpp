#include "diff/match/guess_score.hpp"

#include <cmath>

#include "core/text.hpp"
#include "diff/layout/names.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::int64_t magnitude_samples = 48;
/// Above 0, so that a tensor of the wrong shape is paired if nothing else is there.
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

std::size_t bit_for(const std::string& text) { return std::hash<std::string>()(text) % word_set().size(); }

double overlap(const word_set& a, const word_set& b) {
  return (a & b).none() ? 0 : 1.0 * (a & b).count() / (a | b).count();
}

bool has_layers(const tensor_index& side, const entry& tensor) {
  const std::size_t count = side.roles[tensor.role].size();
  return count > side.series[tensor.series].size() && 2 * count <= side.entries.size();
}

/// How much higher the reference numbers its layers, in most links.
std::int64_t layer_offset(const matching& state) {
  std::map<std::int64_t, std::size_t> votes{{0, 0}};
  for (const link& joined : state.links()) {
    if (joined.is_removed()) continue;
    const entry &reference = state.first_of(joined, reference_side), &run = state.first_of(joined, run_side);
    votes[reference.layer - run.layer] +=
        has_layers(state.side(reference_side), reference) && has_layers(state.side(run_side), run);
  }
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return std::pair(vote.second, vote.first == 0); })
      ->first;
}

double beyond_shapes(const traits& a, const traits& b) {
  // Shares of what a fitting shape gives. No one of them outweighs the shape.
  constexpr double initials = 0.3, syllables = 0.4, any_syllable = 0.5, magnitude = 0.5, layer = 0.4, other_type = 0.5;
  double score = initials * overlap(a.initials, b.initials) + syllables * overlap(a.syllables, b.syllables);
  if ((a.syllables & b.syllables).any()) score += any_syllable;
  const double apart = std::abs(a.log_magnitude - b.log_magnitude);
  if (apart < 1) score += magnitude * (1 - apart);
  if (a.layer && b.layer) score += a.layer == b.layer ? layer : -2 * layer;
  return a.floating == b.floating ? score : score - other_type;
}

}  // namespace

std::vector<traits> traits_of(matching& state, std::size_t which) {
  const tensor_index& side = state.side(which);
  const std::int64_t offset = which == run_side ? layer_offset(state) : 0;
  std::vector<traits> all(state.size(which));
  for (const std::size_t index : state.open_entries(which)) {
    state.report_progress("sampling", index, state.size(which));
    const entry& tensor = side.entries[index];
    traits& one = all[index] = {squeezed(tensor.first().shape), static_cast<double>(tensor.size()),
                                static_cast<double>(tensor.width()), static_cast<double>(tensor.copies.size()),
                                log_magnitude(tensor.first(), state.values().files())};
    one.floating = is_floating(tensor.first().type);
    if (has_layers(side, tensor)) one.layer = tensor.layer + offset;
    const indices& series = side.series_of(index);
    for (std::size_t step = 1; step < series.size() && series[0] == index && !state.is_available(which, series[1]);
         ++step) {
      one.size += static_cast<double>(side.entries[series[step]].size());
    }
    for (const std::string& word : words_of(normalised(tensor.stem))) {
      if (leading_digits(word) > 0) continue;
      one.initials.set(bit_for(word.substr(0, 1)));
      one.syllables.set(bit_for(word.substr(0, 3)));
    }
  }
  return all;
}

double guess_score(const traits& reference, const traits& run) {
  double least_surplus = std::numeric_limits<double>::infinity();
  for (int ways = 1; ways < 2 * run.ranks; ways *= 2) {
    for (const double wanted : {reference.size, reference.size * reference.ranks}) {
      const double held = run.size * std::min<double>(ways, run.ranks);
      if (held >= wanted && wanted > 0) least_surplus = std::min(least_surplus, held / wanted - 1);
    }
  }
  if (std::isinf(least_surplus) && reference.shape != run.shape) return misfit;
  const double shapes = reference.shape == run.shape ? 1 : std::max(0.9 - least_surplus, 0.2);
  return std::max(shapes + beyond_shapes(reference, run), 2 * misfit);
}

double guess_score(const traits& whole, const std::vector<traits>& side, std::span<const std::size_t> parts) {
  double size = 0, width = 0, score = 0;
  for (const std::size_t part : parts) {
    size += side[part].size * side[parts[0]].ranks;
    width += side[part].width * side[parts[0]].ranks;
  }
  if (side[parts[0]].shape.empty() || (size != whole.size * whole.ranks && width != whole.width * whole.ranks))
    return 0;
  for (const std::size_t part : parts) score += beyond_shapes(side[part], whole) / static_cast<double>(parts.size());
  // Less than the same shape would score, so that a whole tensor wins over parts that happen to add up.
  return std::max(0.85 + score, 0.0);
}

}  // namespace kernelscope::diagnose::match
