#include "backend/cpu/sweep/add_up.hpp"

#include <algorithm>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/sweep/origins.hpp"
#include "backend/cpu/sweep/vectorised.hpp"

namespace kernelscope::cpu {
namespace {

/// Each lane has its own totals, so that a compiler may add them on vectors without changing the order of any sum.
template <class Totals>
class lane_totals {
 public:
  lane_totals() {
    for (auto& lanes : maxima_) std::ranges::fill(lanes, -HUGE_VALF);
  }

  void add(int lane, const Totals& term) {
    for (int i = 0; i < Totals::sum_count; ++i) sums_[i][lane] += term.sums[i];
    for (int i = 0; i < Totals::maximum_count; ++i) maxima_[i][lane] = sweep::larger(term.maxima[i], maxima_[i][lane]);
  }

  /// `term_at(i)` has no branch.
  template <class TermAt>
  void add_on_vectors(int padded, const TermAt& term_at) {
    vectorised([this, padded, term_at] {
      for (int first = 0; first < padded; first += lane_count) {
        KS_INDEPENDENT_ITERATIONS
#pragma GCC unroll 1
        for (int lane = 0; lane < lane_count; ++lane) add(lane, term_at(first + lane));
      }
    });
  }

  Totals total() const {
    Totals all = Totals::none();
    for (int lane = 0; lane < lane_count; ++lane) {
      for (int i = 0; i < Totals::sum_count; ++i) all.sums[i] += sums_[i][lane];
      for (int i = 0; i < Totals::maximum_count; ++i) all.maxima[i] = sweep::larger(all.maxima[i], maxima_[i][lane]);
    }
    return all;
  }

 private:
  alignas(64) double sums_[Totals::sum_count][lane_count] = {};
  alignas(64) typename Totals::extreme maxima_[std::max(Totals::maximum_count, 1)][lane_count];
};

class stored_strip {
 public:
  stored_strip(const sweep::weighed_pair& pair, const strip& elements) {
    y_[0] = elements.first > 0 ? sweep::value_at(pair.run, elements.first - 1) : sweep::stored_values{}.previous_y;
    decode(pair.reference, elements.first, elements.count, x_);
    decode(pair.run, elements.first, elements.count, y_ + 1);
    for (int i = elements.count; i < elements.padded; ++i) x_[i] = y_[i + 1] = 0;
  }

  sweep::stored_values at(int i) const { return {x_[i], y_[i + 1], y_[i]}; }

 private:
  double x_[strip_length], y_[strip_length + 1];
};

template <class Term>
void add_strip(const sweep::weighed_pair& pair, const Term& term, const strip& elements,
               lane_totals<typename Term::result>& into) {
  if constexpr (Term::needs == sweep::reads::nothing_more) {
    into.add_on_vectors(elements.padded, [term, &elements](int i) { return term(elements.at(i)); });
  } else if constexpr (Term::needs == sweep::reads::stored) {
    const stored_strip stored(pair, elements);
    into.add_on_vectors(elements.padded,
                        [term, &elements, &stored](int i) { return term(elements.at(i), stored.at(i)); });
  } else if constexpr (std::is_same_v<Term, sweep::move_term>) {
    const strip_origins origins(pair, elements, term.move);
    into.add_on_vectors(elements.padded, [&](int i) { return Term::of(elements.at(i), origins.at(i)); });
  } else {
    for (int i = 0; i < elements.count; ++i) {
      if (elements.roles[i] != sweep::role::outside) into.add(i % lane_count, term(elements.at(i), pair));
    }
  }
}

template <class Term>
void add_up_tasks(const sweep::weighed_pair& pair, const Term& term, const sweep::selector& among,
                  typename Term::result& result) {
  const std::vector<row_range> tasks = tasks_for(pair, among, 1);
  std::vector<typename Term::result> parts(tasks.size());
  parallel_for(std::ssize(tasks), [&](std::int64_t task) {
    lane_totals<typename Term::result> lanes;
    visit_strips(pair, among, tasks[task], [&](const strip& elements) { add_strip(pair, term, elements, lanes); });
    parts[task] = lanes.total();
  });
  for (const auto& part : parts) result += part;
}

}  // namespace

void add_up_term(const sweep::weighed_pair& pair, const sweep::any_term& term, const sweep::selector& among,
                 void* result) {
  const auto add_up = [&]<class Term>(const Term& each) {
    add_up_tasks(pair, each, among, *static_cast<typename Term::result*>(result));
  };
  std::visit(add_up, term);
}

}  // namespace kernelscope::cpu
