#include <numeric>

#include "core/format.hpp"
#include "diff/layout/cuts.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// No model has more heads on a rank.
constexpr std::int64_t most_head_groups = 128;
constexpr std::size_t most_parts_to_reorder = 3;

using lengths = std::vector<std::int64_t>;

std::int64_t common_divisor(const lengths& all) {
  return std::reduce(all.begin(), all.end(), all[0], [](auto a, auto b) { return std::gcd(a, b); });
}

/// The length of an axis counted from the end, if every step and rank has the same. Otherwise 0.
std::int64_t common_length(const step_series& whole, int axis) {
  const auto length_in = [&](const lazy_tensor& copy) {
    return copy.shape().size() + axis >= 0 ? copy.shape()[copy.shape().size() + axis] : 0;
  };
  const std::int64_t length = length_in(whole[0].copies[0]);
  for (const piece& step : whole) {
    if (!std::ranges::all_of(step.copies, [&](const auto& copy) { return length_in(copy) == length; })) return 0;
  }
  return length;
}

/// The ways to share out `length`. Going by proportion makes it blind to padded rows, steps and even sharding.
std::vector<lengths> shares(std::int64_t length, const std::vector<step_series>& parts, std::int64_t ranks,
                            bool is_last) {
  std::vector<lengths> found;
  const auto add = [&](const lengths& share) {
    if (std::ranges::find(found, share) == found.end()) found.push_back(share);
  };
  const auto add_in_proportion = [&](lengths weights) {
    const std::int64_t unit = common_divisor(weights);
    for (std::int64_t& weight : weights) weight /= unit;
    const std::int64_t total = std::reduce(weights.begin(), weights.end());
    if (length % total != 0) return;
    for (std::int64_t& weight : weights) weight *= length / total;
    add(weights);
  };
  lengths sizes, widths;
  for (const step_series& part : parts) {
    const dims& shape = part[0].copies[0].shape();
    if (element_count(shape) == 0) return found;
    sizes.push_back(element_count(shape));
    widths.push_back(shape.empty() ? 1 : shape[shape.size() - 1]);
  }
  add_in_proportion(sizes);
  // With more ranks than KV heads, K and V are split fewer ways than Q.
  const auto part_ranks = static_cast<std::int64_t>(parts[0][0].copies.size());
  for (std::int64_t repeats = 2; repeats <= std::max(ranks, part_ranks); ++repeats) {
    if (std::max(ranks, part_ranks) % repeats != 0) continue;
    lengths weights = sizes;
    for (std::size_t part = 0; part < weights.size(); ++part) {
      if ((part > 0) == (ranks >= part_ranks)) weights[part] *= repeats;
    }
    add_in_proportion(weights);
  }
  const std::int64_t used = std::reduce(widths.begin(), widths.end());
  if (is_last && used <= length && 2 * used > length) add(widths);
  return found;
}

fusion_cut in_order(int axis, std::int64_t length, std::int64_t groups, const lengths& share, const indices& order) {
  fusion_cut cut{axis, groups, lengths(share.size()), share, std::reduce(share.begin(), share.end()) < length};
  std::int64_t begin = 0;
  for (const std::size_t part : order) {
    cut.begins[part] = begin;
    cut.lengths[part] /= groups;
    begin += cut.lengths[part];
  }
  return cut;
}

}  // namespace

std::vector<fusion_cut> fusion_cuts(const step_series& whole, const std::vector<step_series>& parts) {
  std::vector<fusion_cut> cuts, unusual;
  indices order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  if (whole[0].copies[0].size() == 0) return cuts;
  for (int axis = -1; axis >= -whole[0].copies[0].shape().size(); --axis) {
    const std::int64_t length = common_length(whole, axis);
    if (length == 0) continue;
    for (const lengths& share : shares(length, parts, std::ssize(whole[0].copies), axis == -1)) {
      cuts.push_back(in_order(axis, length, 1, share, order));
      while (order.size() <= most_parts_to_reorder && std::ranges::next_permutation(order).found) {
        unusual.push_back(in_order(axis, length, 1, share, order));
      }
      if (cuts.back().padded) continue;
      const std::int64_t finest = common_divisor(share);
      for (std::int64_t groups = 2; groups <= std::min(finest, most_head_groups); ++groups) {
        if (finest % groups == 0) unusual.push_back(in_order(axis, length, groups, share, order));
      }
      if (finest > most_head_groups) unusual.push_back(in_order(axis, length, finest, share, order));
    }
  }
  cuts.insert(cuts.end(), unusual.begin(), unusual.end());
  return cuts;
}

step_series fusion_cut::part_of(const step_series& whole, std::size_t part) const {
  step_series result = whole;
  for (piece& step : result) {
    for (lazy_tensor& copy : step.copies) {
      dims shape = copy.shape();
      const int cut_axis = shape.size() + axis;
      const std::int64_t inner = elements_after(shape, cut_axis),
                         rows = copy.size() / std::max<std::int64_t>(inner * shape[cut_axis], 1);
      const lazy_tensor grouped = groups == 1 ? copy : copy.reshaped({rows * groups, shape[cut_axis] / groups, inner});
      shape[cut_axis] = groups * lengths[part];
      copy = grouped.sliced(groups == 1 ? cut_axis : 1, begins[part], begins[part] + lengths[part]).reshaped(shape);
    }
  }
  return result;
}

std::string fusion_cut::key() const {
  std::string text = formatted("{} {}", axis, groups);
  for (const std::int64_t begin : begins) text += formatted(" {}", begin);
  return text;
}

std::string fusion_cut::describe(const step_series& whole, std::size_t part) const {
  const std::string place = formatted("{}..{} along axis {}", begins[part], begins[part] + lengths[part] - 1,
                                      whole[0].copies[0].shape().size() + axis);
  return groups == 1 ? place : formatted("{} in each of {} groups", place, groups);
}

}  // namespace kernelscope::diagnose::match
