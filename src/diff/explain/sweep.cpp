#include "diff/explain/sweep.hpp"

namespace kernelscope::diagnose {
namespace {

/// A strip fits in the L1 cache, and a chunk takes far longer than to start a thread.
constexpr std::int64_t strip_length = 512, chunk_elements = 1 << 19;
/// Bounds on the memory of all chunks' states together.
constexpr std::int64_t most_chunks = 64, most_sums = 1 << 21;

/// Decodes the columns [begin, end) of the row that starts at a flat index.
void decode_strip(const failed_pair& pair, const row& decoded, std::int64_t start, std::int64_t begin, std::int64_t end,
                  strip& elements) {
  const cpu::row_input& values = decoded.values;
  const float row_scale = pair.scale.of_row(decoded);
  elements.resize(end - begin);
  for (std::int64_t i = begin; i < end; ++i) {
    const float x = values.reference[i], y = values.run[i];
    double difference = static_cast<double>(y) - x;
    if (values.difference != nullptr && std::abs(difference) < std::abs(y)) difference = values.difference[i];
    elements[i - begin] = pair.weigh(start + i, i, row_scale, x, y, difference);
  }
  if (decoded.ordinary == values.count) return;
  for (element& each : elements) {
    if (each.x == 0 && each.y == 0) each.kind = pair.at(each.flat).kind;
    if (!each.is_ordinary()) each.weight = 0;
  }
}

}  // namespace

tally::tally(const std::vector<slicing>& cuts) {
  for (const slicing& cut : cuts) size += std::ssize(slices.emplace_back(cut.length));
}

void tally::add(const std::vector<slicing>& cuts, const strip& elements) {
  if (elements.empty()) return;
  const std::int64_t first = elements.front().flat, last = elements.back().flat;
  const moments whole = sum_over(elements, moments::of);
  all += whole;
  places += {first, last};
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    const slicing& cut = cuts[i];
    const std::int64_t slice = cut.slice_of(first);
    if (first / cut.inner == last / cut.inner) {
      slices[i][slice] += whole;
    } else if (cut.inner == 1 && slice + last - first < cut.length) {
      for (const element& each : elements) slices[i][slice + each.flat - first] += moments::of(each);
    } else {
      for (const element& each : elements) slices[i][cut.slice_of(each.flat)] += moments::of(each);
    }
  }
}

void tally::operator+=(const tally& more) {
  all += more.all;
  slices += more.slices;
  places += more.places;
}

std::vector<std::int64_t> chunk_edges(const failed_pair& pair, const box& within, std::int64_t state_size) {
  const std::int64_t columns = pair.values.columns, begin = within.first / columns;
  const std::int64_t rows = (std::min(within.end, pair.size) - 1) / columns + 1 - begin;
  const std::int64_t wanted = std::min({rows * columns / chunk_elements, rows, most_sums / state_size});
  const std::int64_t chunks = std::clamp<std::int64_t>(wanted, 1, most_chunks);
  std::vector<std::int64_t> edges(chunks + 1);
  for (std::int64_t chunk = 0; chunk <= chunks; ++chunk) edges[chunk] = begin + rows * chunk / chunks;
  return edges;
}

void read_strips(const failed_pair& pair, const box& within, std::int64_t first_row, std::int64_t end_row,
                 const std::function<void(strip&)>& visit) {
  const std::int64_t columns = pair.values.columns;
  row_reader reader(pair.values, true);
  strip elements;
  for (std::int64_t start = first_row * columns; start < end_row * columns; start += columns) {
    // Sides that take or leave the row as a whole are tested before it is decoded, and the others after.
    const auto takes_rows = [&](const box::side& side) { return side.cut.inner % columns == 0; };
    const auto leaves = [&](const box::side& side) {
      return takes_rows(side) && !side.chosen[side.cut.slice_of(start)];
    };
    if (std::ranges::any_of(within.sides, leaves)) continue;
    const row decoded = reader.read(start / columns);
    const std::int64_t stop = std::min(start + decoded.values.count, within.end);
    for (std::int64_t first = std::max(start, within.first); first < stop; first += strip_length) {
      decode_strip(pair, decoded, start, first - start, std::min(first + strip_length, stop) - start, elements);
      if (!std::ranges::all_of(within.sides, takes_rows))
        std::erase_if(elements, [&](const element& each) { return !within.holds(each.flat); });
      if (!elements.empty()) visit(elements);
    }
  }
}

extent locate(const failed_pair& pair, const element_test& marked, const box& within) {
  const tally empty(pair.cuts);
  extent found{sweep(pair, within, empty, empty.size, [&](tally& into, strip& elements) {
    std::erase_if(elements, [&](const element& each) { return !marked(each); });
    into.add(pair.cuts, elements);
  })};
  found.count = static_cast<std::int64_t>(found.all.count);
  if (found.count == 0) return found;
  const auto [first, last] = found.places;
  const dims low = unravel(first, pair.shape), high = unravel(last, pair.shape);
  // A flat range takes in the whole of every axis after the first along which it moves.
  const auto moving = std::ranges::mismatch(low, high).in1 - low.begin();
  for (int axis = 0; axis < low.size(); ++axis) {
    found.begin.push_back(axis > moving ? 0 : low[axis]);
    found.end.push_back(axis > moving ? pair.shape[axis] : high[axis] + 1);
  }
  found.volume = pair.size;
  for (std::size_t i = 0; i < pair.cuts.size() && pair.cuts[i].axis != slicing::no_axis; ++i) {
    const slicing& cut = pair.cuts[i];
    std::vector<bool> chosen;
    for (const moments& slice : found.slices[i]) chosen.push_back(slice.count > 0);
    found.begin[cut.axis] = std::ranges::find(chosen, true) - chosen.begin();
    found.end[cut.axis] = chosen.rend() - std::find(chosen.rbegin(), chosen.rend(), true);
    // Along the only axis, a box with gaps would fit any elements.
    if (cut.length == pair.size) std::fill(chosen.begin() + first, chosen.begin() + last, true);
    found.volume = found.volume / cut.length * std::ranges::count(chosen, true);
    found.around.set({cut, chosen});
  }
  // Whole rows stay whole rows if a few elements at their ends are not marked.
  if (found.volume <= last + 1 - first + pair.values.columns / 16) return found;
  found.around = {{}, first, last + 1};
  found.volume = last + 1 - first;
  return found;
}

}  // namespace kernelscope::diagnose
