#include "diff/layout/arrangement.hpp"

#include <algorithm>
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

/// Whether trimming would throw away ranks that could be replicas of the others. That would pass any that disagree.
bool drops_replicas(const piece& run, const spread& how, const dims& whole, const shape_fit& fit) {
  if (how.kind != spread_kind::split || !fit.pads()) return false;
  if (whole[how.axis] == 1) return true;
  const std::int64_t shard = std::max<std::int64_t>(run.copies[0].shape()[how.axis], 1);
  const auto kept = static_cast<std::size_t>(ceil_div(fit.kept[squeezed_axis(whole, how.axis)], shard));
  return kept == 1 || (kept < how.ways && how.ways % kept == 0 && run.has_equal_shapes());
}

/// What `how` trims from the end of the joined shards may instead lie at the end of each.
void add_padded_shards(const piece& run, const dims& whole, arrangement how, std::vector<arrangement>& found) {
  if (how.run.kind != spread_kind::split || !how.fit.pads() || !how.run.sections.empty() || !run.has_equal_shapes())
    return;
  const int axis = squeezed_axis(whole, how.run.axis);
  const std::int64_t kept = how.fit.kept[axis], ways = static_cast<std::int64_t>(how.run.ways);
  // Shards that are each long enough for the whole could be replicas.
  if (kept == how.fit.padded[axis] || kept < ways || kept <= run.copies[0].shape()[how.run.axis]) return;
  how.run.unpadded = how.fit.padded[axis] = kept;
  found.push_back(how);
  how.run.last_is_short = true;
  if (round_up(kept, ways) - kept > 1 && ceil_div(kept, ways) < run.copies[0].shape()[how.run.axis])
    found.push_back(how);
}

bool needs_reshape(const piece& reference, const piece& run, const arrangement& how) {
  return squeezed(assembled_shape(run, how.run)) != squeezed(assembled_shape(reference, how.reference));
}

void add_grids(const piece& reference, const piece& run, std::vector<arrangement>& found) {
  std::vector<arrangement> grids;
  for (const spread& of_run : grids_of(run)) {
    for (const spread& of_reference : spreads_of(reference)) {
      if (!of_reference.sections.empty()) continue;
      const auto fits = shape_fits(assembled_shape(run, of_run), assembled_shape(reference, of_reference));
      if (!fits.empty() && !fits[0].pads() && !fits[0].irregular) grids.push_back({of_reference, of_run, fits[0]});
    }
  }
  std::ranges::stable_partition(grids, [&](const arrangement& how) { return !needs_reshape(reference, run, how); });
  found.insert(found.end(), grids.begin(), grids.end());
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

/// Sections multiply the arrangements, so they are tried only where the length comes out exactly.
bool may_have_sections(const spread& reference, const spread& run, const dims& target, const dims& whole) {
  if (!reference.sections.empty() && std::ranges::count(whole, target[reference.axis]) == 0) return false;
  return run.sections.empty() || std::ranges::count(target, whole[run.axis]) > 0;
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
                     to_string(how.sections), how.repeats, how.group_axis.value_or(-1), how.unpadded.has_value(),
                     how.last_is_short);
  };
  std::string trimmed;
  for (int axis = 0; axis < fit.kept.size(); ++axis) trimmed += fit.kept[axis] < fit.padded[axis] ? 'p' : '-';
  return formatted("{}/{}/{}/{}", spread_key(reference), spread_key(run), fit.pads() ? trimmed : "",
                   to_string(fit.order));
}

int arrangement::oddness() const {
  const auto of_spread = [](const spread& how) {
    return (how.kind == spread_kind::summed || how.strided ? 1 : 0) + (how.sections.empty() ? 0 : 2) +
           (how.group_axis ? 1 : 0);
  };
  return of_spread(reference) + of_spread(run) + (fit.transposes() ? 2 : 0) + (pads() ? 3 : 0) +
         (fit.irregular ? 8 : 0);
}

std::vector<arrangement> arrangements_of(const piece& reference, const piece& run, bool exact,
                                         const declared_layout& declared) {
  std::vector<arrangement> found;
  const std::vector<spread> run_spreads = spreads_of(run);
  const bool same_shape = squeezed(reference.copies[0].shape()) == squeezed(run.copies[0].shape()) &&
                          reference.copies.size() == 1 && run.has_equal_shapes();
  for (const spread& of_reference : spreads_of(reference)) {
    const dims target = assembled_shape(reference, of_reference);
    for (const spread& of_run : run_spreads) {
      if (!is_declared(of_run, run, declared) || (same_shape && of_run.kind == spread_kind::split)) continue;
      const dims whole = assembled_shape(run, of_run);
      const bool sectioned = !of_run.sections.empty() || !of_reference.sections.empty();
      if (!may_have_sections(of_reference, of_run, target, whole)) continue;
      for (const shape_fit& fit : shape_fits(whole, target)) {
        if (sectioned && (fit.transposes() || fit.irregular)) continue;
        if (exact && (fit.pads() || fit.transposes() || fit.irregular)) continue;
        // A reference of several ranks could be one shard, with the run's other shards taken for padding.
        if (fit.pads() && reference.copies.size() > 1 && 2 * element_count(target) <= element_count(whole)) continue;
        if (!drops_replicas(run, of_run, whole, fit)) found.push_back({of_reference, of_run, fit});
        add_padded_shards(run, whole, {of_reference, of_run, fit}, found);
      }
    }
  }
  const auto is_plain = [](const arrangement& how) { return !how.pads() && !how.fit.irregular; };
  const auto fits_as_it_is = [&](const arrangement& how) { return !how.pads() && !needs_reshape(reference, run, how); };
  if (!declared.spread && run.copies.size() > 1 && std::ranges::none_of(found, fits_as_it_is))
    add_grids(reference, run, found);
  if (reference.copies.size() == 1 && std::ranges::none_of(found, is_plain)) {
    add_incomplete(reference.copies[0].shape(), run, found);
  }
  std::ranges::stable_sort(found, {}, &arrangement::oddness);
  return found;
}

std::vector<padding> paddings_of(const piece& run, const arrangement& how) {
  std::vector<padding> found;
  for (int axis = 0; axis < how.fit.kept.size(); ++axis) {
    if (how.fit.kept[axis] != how.fit.padded[axis]) found.push_back({how.fit.kept[axis], how.fit.padded[axis]});
  }
  if (how.run.unpadded) {
    found.push_back(
        {ceil_div(*how.run.unpadded, static_cast<std::int64_t>(how.run.ways)), run.copies[0].shape()[how.run.axis]});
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

std::optional<sampled_distance> try_arrangement(const piece& reference, const piece& run, const arrangement& how,
                                                replicas_judged judged, open_tensors& files) {
  const auto are_replicas = [&](const lazy_tensor& a, const lazy_tensor& b) {
    const std::vector<sample> samples = take_samples(a, b, 32, files);
    const bool has_values =
        std::ranges::any_of(samples, [](const sample& one) { return std::isfinite(one.first) && one.first != 0; });
    return has_values && measure(samples).distance < replica_distance;
  };
  if (how.reference.kind == spread_kind::summed && are_replicas(reference.copies[0], reference.copies[1])) {
    return std::nullopt;
  }
  if (const auto copies = assemble(reference, how.reference);
      copies.size() > 1 && measure(copies.front(), copies.back(), files).distance > close_distance) {
    return std::nullopt;
  }
  const arranged tensors = arrange(reference, run, how);
  // Pieces of padded replicas can make up a reference whose values repeat, and would leave the rest unchecked.
  if (how.run.kind == spread_kind::split && how.pads() && run.has_equal_shapes() &&
      run.copies[0].size() >= tensors.reference.size() && are_replicas(run.copies.front(), run.copies[1]) &&
      are_replicas(run.copies.front(), run.copies.back())) {
    return std::nullopt;
  }
  if (how.run.kind == spread_kind::summed) {
    const auto term = [&](std::size_t copy) { return how.fit.apply(run.copies[copy], tensors.reference.shape()); };
    // One faulty replica spoils at most two of these three comparisons.
    for (std::size_t copy = 0; copy < std::min<std::size_t>(run.copies.size() == 2 ? 1 : 3, run.copies.size());
         ++copy) {
      if (are_replicas(term(copy), term((copy + 1) % run.copies.size()))) return std::nullopt;
    }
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
