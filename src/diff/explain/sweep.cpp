#include "diff/explain/sweep.hpp"

namespace kernelscope::diagnose {
namespace {

sweep::marked sweep_for(const failed_pair& pair, const mark& wanted, selection among,
                        const std::vector<slicing>& cuts) {
  among.above = wanted.above;
  return pair.sweeper->locate(wanted, among, cuts);
}

/// Narrows an extent to the slices of a cut that hold any of its elements.
void narrow_along(const failed_pair& pair, const slicing& cut, const indices& counts, extent& found) {
  const auto holds_any = [](std::int64_t count) { return count > 0; };
  const std::int64_t begin = std::ranges::find_if(counts, holds_any) - counts.begin();
  const std::int64_t end = counts.rend() - std::find_if(counts.rbegin(), counts.rend(), holds_any);
  std::vector<bool> chosen(cut.length);
  std::int64_t chosen_count = 0;
  for (std::int64_t slice = begin; slice < end; ++slice) {
    // Along the only axis, a box with gaps would fit any elements.
    if (counts[slice] == 0 && cut.length != pair.size) continue;
    chosen[slice] = true;
    ++chosen_count;
  }
  found.begin[cut.axis] = begin;
  found.end[cut.axis] = end;
  found.volume = found.volume / cut.length * chosen_count;
  found.around.set({cut, std::move(chosen)});
}

extent extent_from(const failed_pair& pair, sweep::marked marks) {
  const std::int64_t first = marks.first, last = marks.last;
  extent found{marks.counts.all, std::move(marks.counts.slices), first, last};
  if (found.count == 0) return found;
  const dims low = unravel(first, pair.shape), high = unravel(last, pair.shape);
  // A flat range takes in the whole of every axis after the first along which it moves.
  const auto moving = std::ranges::mismatch(low, high).in1 - low.begin();
  for (int axis = 0; axis < low.size(); ++axis) {
    found.begin.push_back(axis > moving ? 0 : low[axis]);
    found.end.push_back(axis > moving ? pair.shape[axis] : high[axis] + 1);
  }
  found.volume = pair.size;
  for (std::size_t i = 0; i < pair.cuts.size() && pair.cuts[i].axis != slicing::no_axis; ++i) {
    narrow_along(pair, pair.cuts[i], found.slices[i], found);
  }
  // Whole rows stay whole rows if a few elements at their ends are not marked.
  if (found.volume <= last + 1 - first + pair.scale.pair().columns / 16) return found;
  found.around = {{}, first, last + 1};
  found.volume = last + 1 - first;
  return found;
}

bool is_along_axes(const failed_pair& pair, const box& part) {
  const auto spans_axes = [](const box::side& side) { return side.cut.axis == slicing::no_axis; };
  return part.first == 0 && part.end >= pair.size && std::ranges::none_of(part.sides, spans_axes);
}

/// What a sweep would find for a box whose sides are along axes. Each side has a chosen slice.
sweep::marked count_box(const failed_pair& pair, const box& part) {
  sweep::marked found{{pair.size}, 0, pair.size - 1};
  for (const auto& [cut, chosen] : part.sides) {
    found.counts.all = found.counts.all / cut.length * std::ranges::count(chosen, true);
    found.first += (std::ranges::find(chosen, true) - chosen.begin()) * cut.inner;
    found.last -= (std::find(chosen.rbegin(), chosen.rend(), true) - chosen.rbegin()) * cut.inner;
  }
  for (const slicing& cut : pair.cuts) {
    if (cut.axis == slicing::no_axis) break;
    const auto side = std::ranges::find(part.sides, cut.axis, [](const box::side& each) { return each.cut.axis; });
    if (side == part.sides.end()) {
      found.counts.slices.emplace_back(cut.length, found.counts.all / cut.length);
      continue;
    }
    const std::int64_t in_each = found.counts.all / std::ranges::count(side->chosen, true);
    indices& counts = found.counts.slices.emplace_back(cut.length);
    for (std::int64_t slice = 0; slice < cut.length; ++slice) counts[slice] = side->chosen[slice] ? in_each : 0;
  }
  return found;
}

}  // namespace

sweep::marked find_ends(const failed_pair& pair, const mark& wanted, selection among) {
  return sweep_for(pair, wanted, std::move(among), {});
}

indices count_in_slices(const failed_pair& pair, const mark& wanted, const slicing& cut, selection among) {
  return std::move(sweep_for(pair, wanted, std::move(among), {cut}).counts.slices.front());
}

extent locate(const failed_pair& pair, const mark& wanted, selection among) {
  return extent_from(pair, sweep_for(pair, wanted, std::move(among), pair.cuts));
}

extent extent_of(const failed_pair& pair, const std::vector<box>& parts) {
  if (parts.size() == 1 && is_along_axes(pair, parts.front())) return extent_from(pair, count_box(pair, parts.front()));
  return locate(pair, {}, {.parts = parts, .in_parts = true});
}

}  // namespace kernelscope::diagnose
