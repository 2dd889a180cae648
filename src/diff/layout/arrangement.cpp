#include "diff/layout/arrangement.hpp"

#include <cmath>

#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Copies this close are replicas, at most rounded differently.
constexpr double replica_distance = 0.02;

/// Where an axis lies in a fit that pads, which has no axes of length one.
int squeezed_axis(const dims& shape, int axis) {
  return static_cast<int>(std::count_if(shape.begin(), shape.begin() + axis, [](auto length) { return length != 1; }));
}

/// Adds `how`, which may trim the end of the joined shards.
void add_padded_at_end(const piece& run, const dims& whole, arrangement how, std::vector<arrangement>& found) {
  for (const int axis : {how.run.axis, how.run.group_axis.value_or(how.run.axis)}) {
    if (how.run.ways == 1 || !how.fit.pads() || whole[axis] == 1) continue;
    const std::int64_t kept = how.fit.kept[squeezed_axis(whole, axis)], shard = run.copies[0].shape()[axis];
    if (kept > whole[axis] - shard) continue;
    if (how.run.group_axis || !how.run.sections.empty() || !run.has_equal_shapes()) return;
    const auto filled = static_cast<std::size_t>(ceil_div(kept, shard));
    if (how.run.ways % filled == 0) how.filled_shards = filled;
  }
  found.push_back(how);
}

/// What `how` trims from the end of the joined shards along `axis` may instead lie at the end of each.
void add_padded_shards(const piece& run, const dims& whole, arrangement how, int axis,
                       std::vector<arrangement>& found) {
  if (how.run.ways == 1 || !how.fit.pads() || !how.run.sections.empty() || !run.has_equal_shapes() || whole[axis] == 1)
    return;
  const std::int64_t kept = how.fit.kept[squeezed_axis(whole, axis)], shard = run.copies[0].shape()[axis];
  const std::int64_t ways = whole[axis] / shard;
  if (kept == whole[axis] || kept < ways) return;
  how.run.unpadded[axis] = how.fit.padded[squeezed_axis(whole, axis)] = kept;
  for (const bool last_is_short : {false, true}) {
    if (last_is_short && (round_up(kept, ways) - kept <= 1 || ceil_div(kept, ways) == shard)) break;
    how.run.last_is_short = how.run.last_is_short || last_is_short;
    found.push_back(how);
    if (how.run.group_axis && axis == how.run.axis) add_padded_shards(run, whole, how, *how.run.group_axis, found);
  }
}

void add_incomplete(const dims& target, const piece& run, std::vector<arrangement>& found) {
  const std::int64_t shard_size = run.copies[0].size();
  if (!run.has_equal_shapes() || shard_size == 0 || element_count(target) % shard_size != 0) return;
  const auto ways = static_cast<std::size_t>(element_count(target) / shard_size);
  const std::size_t count = run.copies.size();
  // The highest ranks leave no gap when they are missing, so the world may be larger than it looks.
  const std::size_t most_ways = std::max(static_cast<std::size_t>(run.side->world_size()), count > 1 ? 2 * count : 0);
  if (ways <= count || ways > most_ways) return;
  for (int axis = run.copies[0].shape().size() - 1; axis >= 0; --axis) {
    dims whole = run.copies[0].shape();
    whole[axis] *= static_cast<std::int64_t>(ways);
    const std::vector<shape_fit> fits = shape_fits(whole, target);
    if (!fits[0].irregular) found.push_back({{}, {spread_kind::split, axis, ways}, {whole, whole}});
  }
}

bool is_worth_trying(const arrangement& how, const dims& target, const dims& whole, bool exact) {
  const bool moves = how.fit.transposes() || how.fit.irregular;
  if (exact && (moves || how.fit.pads())) return false;
  // Sections and grids multiply the arrangements, so they are tried only with plain shapes.
  if (how.run.group_axis) return how.reference.sections.empty() && !how.fit.irregular && !(moves && how.fit.pads());
  if (!how.reference.sections.empty() && (moves || std::ranges::count(whole, target[how.reference.axis]) == 0))
    return false;
  return how.run.sections.empty() || (!moves && std::ranges::count(target, whole[how.run.axis]) > 0);
}

bool is_declared(const spread& how, const piece& run, const declared_layout& declared) {
  if (run.copies.size() == 1) return true;
  const int rank = run.copies[0].shape().size();
  return declared.spread.value_or(how.kind) == how.kind &&
         (!declared.axis || (*declared.axis < 0 ? *declared.axis + rank : *declared.axis) == how.axis);
}

}  // namespace

std::string arrangement::key() const {
  const auto spread_key = [](const spread& how) {
    return formatted("{} {} {} {} {} {} {} {} {}", static_cast<int>(how.kind), how.axis, how.ways, how.strided,
                     to_string(how.sections), how.repeats, how.group_axis.value_or(-1), how.unpadded.size(),
                     how.last_is_short);
  };
  std::string trimmed;
  for (int axis = 0; axis < fit.kept.size(); ++axis) trimmed += fit.kept[axis] < fit.padded[axis] ? 'p' : '-';
  return formatted("{}/{}/{}/{}/{}", spread_key(reference), spread_key(run), fit.pads() ? trimmed : "", filled_shards,
                   to_string(fit.order));
}

int arrangement::oddness() const {
  // Replicas, or sums with zeros, would fit as well. So this comes first, unless the other ranks' values rule it out.
  if (filled_shards > 0) return -1;
  const auto of_spread = [](const spread& how) {
    return (how.kind == spread_kind::summed) + how.strided + 2 * !how.sections.empty() + how.group_axis.has_value();
  };
  return of_spread(reference) + of_spread(run) + 2 * fit.transposes() + 3 * pads() + 8 * fit.irregular;
}

std::vector<arrangement> arrangements_of(const piece& reference, const piece& run, bool exact,
                                         const declared_layout& declared) {
  std::vector<arrangement> found;
  bool fits_without_grid = false;
  const bool same_shape =
      squeezed(reference.copies[0].shape()) == squeezed(run.copies[0].shape()) && reference.copies.size() == 1;
  for (const spread& of_reference : spreads_of(reference)) {
    const dims target = assemble(reference, of_reference)[0].shape();
    for (const spread& of_run : spreads_of(run)) {
      if (!is_declared(of_run, run, declared) || of_reference.group_axis) continue;
      const dims whole = assemble(run, of_run)[0].shape();
      fits_without_grid = fits_without_grid || (!of_run.group_axis && squeezed(whole) == squeezed(target));
      for (const shape_fit& fit : shape_fits(whole, target)) {
        const arrangement how{of_reference, of_run, fit};
        // A reference of several ranks could be one shard, with the run's other shards taken for padding.
        if (fit.pads() && reference.copies.size() > 1 && 2 * element_count(target) <= element_count(whole)) continue;
        if (!is_worth_trying(how, target, whole, exact)) continue;
        if (!same_shape || !fit.pads()) add_padded_at_end(run, whole, how, found);
        add_padded_shards(run, whole, how, of_run.axis, found);
        if (of_run.group_axis) add_padded_shards(run, whole, how, *of_run.group_axis, found);
      }
    }
  }
  std::erase_if(found, [&](const arrangement& how) { return how.run.group_axis && fits_without_grid; });
  const auto is_plain = [](const arrangement& how) { return !how.pads() && !how.fit.irregular; };
  if (reference.copies.size() == 1 && std::ranges::none_of(found, is_plain))
    add_incomplete(reference.copies[0].shape(), run, found);
  std::ranges::stable_sort(found, {}, [&](const arrangement& how) {
    const bool reshapes_grid = how.run.group_axis && squeezed(how.fit.kept) != squeezed(reference.copies[0].shape());
    return std::pair(how.oddness(), reshapes_grid);
  });
  return found;
}

std::vector<std::pair<std::int64_t, std::int64_t>> arrangement::paddings(const piece& copies) const {
  std::vector<std::pair<std::int64_t, std::int64_t>> found;
  for (int axis = 0; axis < fit.kept.size(); ++axis) {
    if (fit.kept[axis] != fit.padded[axis]) found.emplace_back(fit.kept[axis], fit.padded[axis]);
  }
  for (const auto& [axis, length] : run.unpadded) {
    const std::size_t ways = axis == run.axis ? run.ways : copies.copies.size() / run.ways;
    found.emplace_back(ceil_div(length, static_cast<std::int64_t>(ways)), copies.copies[0].shape()[axis]);
  }
  return found;
}

arranged arrange(const piece& reference, const piece& run, const arrangement& how) {
  arranged result{assemble(reference, how.reference)[0], assemble(run, how.run)};
  if (how.run.is_incomplete(run)) {
    const lazy_tensor whole = result.reference.reshaped(how.fit.padded);
    const std::int64_t width = run.copies[0].shape()[how.run.axis];
    std::vector<lazy_tensor> present;
    for (std::size_t copy = 0; copy < run.copies.size(); ++copy) {
      const std::int64_t begin = run.rank_of(copy) % static_cast<std::int64_t>(how.run.ways) * width;
      present.push_back(whole.sliced(how.run.axis, begin, begin + width));
    }
    result.reference = lazy_tensor::joined(std::move(present), how.run.axis);
    return result;
  }
  for (lazy_tensor& replica : result.replicas) replica = how.fit.apply(replica, result.reference.shape());
  return result;
}

bool drops_replicas(const piece& run, const arrangement& how, open_tensors& files) {
  const lazy_tensor whole = join_shards(run, how.run)[0];
  const std::int64_t shard = run.copies[0].shape()[how.run.axis];
  const std::int64_t kept = how.fit.kept[squeezed_axis(whole.shape(), how.run.axis)];
  for (std::size_t dropped = how.filled_shards; dropped < how.run.ways; ++dropped) {
    const auto begin = static_cast<std::int64_t>(dropped % how.filled_shards) * shard;
    const std::int64_t length = std::min(shard, kept - begin), start = static_cast<std::int64_t>(dropped) * shard;
    const auto values_from = [&](std::int64_t first) { return whole.sliced(how.run.axis, first, first + length); };
    if (measure(values_from(begin), values_from(start), files).agrees()) return true;
  }
  return false;
}

std::optional<sampled_distance> try_arrangement(const piece& reference, const piece& run, const arrangement& how,
                                                replicas_judged judged, open_tensors& files) {
  const auto are_replicas = [&](const lazy_tensor& a, const lazy_tensor& b) {
    const std::vector<sample> samples = take_samples(a, b, 32, files);
    const bool has_values =
        std::ranges::any_of(samples, [](const sample& one) { return std::isfinite(one.first) && one.first != 0; });
    return has_values && measure(samples).distance < replica_distance;
  };
  // One faulty replica spoils at most two of three comparisons.
  const auto sums_replicas = [&](const piece& tensor, const spread& over, const auto& trim) {
    if (over.kind != spread_kind::summed) return false;
    const std::vector<lazy_tensor> terms = join_shards(tensor, over);
    for (std::size_t term = 0; term < std::min<std::size_t>(terms.size() == 2 ? 1 : 3, terms.size()); ++term) {
      if (are_replicas(trim(terms[term]), trim(terms[(term + 1) % terms.size()]))) return true;
    }
    return false;
  };
  if (const auto copies = assemble(reference, how.reference);
      copies.size() > 1 && measure(copies.front(), copies.back(), files).distance > close_distance) {
    return std::nullopt;
  }
  const arranged tensors = arrange(reference, run, how);
  const auto trimmed = [&](const lazy_tensor& term) { return how.fit.apply(term, tensors.reference.shape()); };
  if (sums_replicas(reference, how.reference, std::identity()) || sums_replicas(run, how.run, trimmed))
    return std::nullopt;
  if (how.filled_shards > 0 && drops_replicas(run, how, files)) return std::nullopt;
  // Pieces of padded replicas can make up a reference whose values repeat, and would leave the rest unchecked. And
  // so much room in one part of a fused tensor holds another part.
  if (how.run.ways > 1 && how.pads() && run.has_equal_shapes() && run.copies[0].size() >= tensors.reference.size() &&
      ((!how.run.unpadded.empty() && run.copies[0].size() < element_count(run.stored().shape)) ||
       (are_replicas(run.copies.front(), run.copies[1]) && are_replicas(run.copies.front(), run.copies.back())))) {
    return std::nullopt;
  }
  const sampled_distance first = measure(tensors.reference, tensors.replicas.front(), files);
  if (tensors.replicas.size() == 1) return first;
  const sampled_distance last = measure(tensors.reference, tensors.replicas.back(), files);
  // Within a split, the replicas are groups of ranks, and a wrong grouping must not look right either.
  if (judged == replicas_judged::on_average || how.run.kind == spread_kind::split) {
    return sampled_distance{(first.distance + last.distance) / 2, first.telling};
  }
  return last.distance < first.distance ? last : first;
}

}  // namespace kernelscope::diagnose::match
