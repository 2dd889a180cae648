#pragma once

#include <limits>
#include <optional>
#include <tuple>

#include "backend/cpu/parallel.hpp"
#include "diff/explain/failed_pair.hpp"

// Streaming passes over a failed pair. Each adds up a term for every element. A term is anything that has `+=` and
// starts from `{}`, or a tuple of such things. No result depends on the number of threads.

namespace kernelscope::diagnose {

/// Consecutive elements of one row, few enough to stay in the cache, without those outside the box that is swept.
using strip = std::vector<element>;

/// The lowest and the highest of some values.
template <class T>
struct span_of {
  T lowest = std::numeric_limits<T>::max(), highest = std::numeric_limits<T>::lowest();

  void operator+=(const span_of& b) { *this = {std::min(lowest, b.lowest), std::max(highest, b.highest)}; }
};

template <class T>
span_of<T> span_if(bool counts, T value) {
  return counts ? span_of<T>{value, value} : span_of<T>{};
}

inline std::int64_t one_if(bool counts) { return counts ? 1 : 0; }

template <class Sum>
void operator+=(std::vector<Sum>& sums, const std::vector<Sum>& terms) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
}

template <class... Sums>
void operator+=(std::tuple<Sums...>& sums, const std::tuple<Sums...>& terms) {
  std::apply([&](Sums&... sum) { std::apply([&](const Sums&... term) { ((sum += term), ...); }, terms); }, sums);
}

/// The moments of some elements: of all, and of those in each slice of each cut.
struct tally {
  explicit tally(const std::vector<slicing>& cuts);
  void add(const std::vector<slicing>& cuts, const strip& elements);
  void operator+=(const tally& more);

  moments all;
  std::vector<std::vector<moments>> slices;
  /// Of the flat indices.
  span_of<std::int64_t> places;
  std::int64_t size = 1;
};

/// The rows at which a sweep is cut into chunks, each of which has a state of `state_size` sums.
std::vector<std::int64_t> chunk_edges(const failed_pair& pair, const box& within, std::int64_t state_size);

void read_strips(const failed_pair& pair, const box& within, std::int64_t first_row, std::int64_t end_row,
                 const std::function<void(strip&)>& visit);

/// Calls `visit(state, strip)` with a copy of `empty` for each chunk, and adds the copies up in order.
template <class State, class Visit>
State sweep(const failed_pair& pair, const box& within, const State& empty, std::int64_t state_size, Visit visit) {
  const std::vector<std::int64_t> edges = chunk_edges(pair, within, state_size);
  std::vector<State> states(edges.size() - 1, empty);
  cpu::parallel_for(std::ssize(states), [&](std::int64_t chunk) {
    read_strips(pair, within, edges[chunk], edges[chunk + 1], [&](strip& each) { visit(states[chunk], each); });
  });
  for (std::size_t chunk = 1; chunk < states.size(); ++chunk) states.front() += states[chunk];
  return std::move(states.front());
}

auto sum_over(const std::vector<element>& elements, const auto& term) {
  decltype(term(element{})) sum{};
  for (const element& each : elements) sum += term(each);
  return sum;
}

auto total(const failed_pair& pair, const auto& term, const box& within = {}) {
  using sum = decltype(term(element{}));
  return sweep(pair, within, sum{}, 1, [&](sum& into, const strip& each) { into += sum_over(each, term); });
}

/// The total, if `fits` holds for its parts. A hypothesis that the probes refute costs no pass.
template <class Term>
auto confirm(const failed_pair& pair, const Term& term, const auto& fits) -> std::optional<decltype(term(element{}))> {
  if (!std::apply(fits, sum_over(pair.probes, term))) return std::nullopt;
  const auto sums = total(pair, term);
  return std::apply(fits, sums) ? std::optional(sums) : std::nullopt;
}

using element_test = std::function<bool(const element&)>;

/// Where some elements lie.
struct extent : tally {
  std::int64_t count = 0;
  /// The smallest box around them, and its size. It is a flat range if that is the smaller.
  box around;
  std::int64_t volume = 0;
  /// Along each axis.
  std::vector<std::int64_t> begin, end;
};

extent locate(const failed_pair& pair, const element_test& marked, const box& within = {});

}  // namespace kernelscope::diagnose
