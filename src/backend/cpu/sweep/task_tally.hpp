#pragma once

#include <algorithm>

#include "backend/cpu/parallel.hpp"
#include "backend/cpu/sweep/strip.hpp"
#include "backend/sweep/sweeper.hpp"

namespace kernelscope::cpu {

/// One task's share of a tally. `Columns` holds the sums for the columns of a strip, and gives one with `at`. Cuts that
/// do not follow from the columns get sums for the slices that the task's rows reach.
template <class Sum, class Columns>
class task_tally {
 public:
  task_tally() = default;
  task_tally(const sweep::weighed_pair& pair, const std::vector<sweep::slicing>& cuts, row_range rows)
      : columns_(ceil_div(pair.columns, strip_length)) {
    for (std::size_t i = 0; i < cuts.size(); ++i) {
      const sweep::slicing& cut = cuts[i];
      if (follows_from_columns(pair, cut)) continue;
      const std::int64_t first_step = rows.begin * pair.columns / cut.inner;
      const std::int64_t steps = ceil_div(std::min(rows.end * pair.columns, pair.size), cut.inner) - first_step;
      windows_.push_back({i, cut, first_step, std::vector<Sum>(std::clamp<std::int64_t>(steps, 0, cut.length))});
    }
  }

  /// The sums that a task has, however few rows it takes.
  static std::int64_t sum_count(const sweep::weighed_pair& pair, const std::vector<sweep::slicing>& cuts) {
    std::int64_t count = pair.columns;
    for (const sweep::slicing& cut : cuts) {
      if (!follows_from_columns(pair, cut) && cut.length * cut.inner < pair.size) count += cut.length;
    }
    return count;
  }

  Columns& from_column(int column) { return columns_[column / strip_length]; }

  /// For all but the columns. `whole` is the sum of `sum_at(i)` over a strip.
  void add(std::int64_t first, int count, const Sum& whole, const auto& sum_at) {
    all_ += whole;
    for (auto& [index, cut, first_step, sums] : windows_) {
      const std::int64_t step = first / cut.inner;
      std::int64_t slot = (step - first_step) % cut.length, end = (step + 1) * cut.inner - first;
      if (end >= count) {
        sums[slot] += whole;
        continue;
      }
      for (int i = 0; i < count; end += cut.inner) {
        for (; i < std::min<std::int64_t>(end, count); ++i) sums[slot] += sum_at(i);
        slot = slot + 1 == cut.length ? 0 : slot + 1;
      }
    }
  }

  static sweep::tally<Sum> merge(const sweep::weighed_pair& pair, const std::vector<sweep::slicing>& cuts,
                                 const std::vector<task_tally>& tasks) {
    sweep::tally<Sum> result;
    const std::vector<Sum> columns = merge_columns(pair.columns, tasks);
    for (const sweep::slicing& cut : cuts) {
      const sweep::slicing finer = sweep::slicing::into_columns(pair.columns);
      result.slices.push_back(cut.follows_from(finer) ? join_slices(columns, finer, cut)
                                                      : std::vector<Sum>(cut.length));
    }
    for (const task_tally& task : tasks) {
      result.all += task.all_;
      for (const auto& [index, cut, first_step, sums] : task.windows_) {
        for (std::int64_t i = 0; i < std::ssize(sums); ++i)
          result.slices[index][(first_step + i) % cut.length] += sums[i];
      }
    }
    return result;
  }

 private:
  /// A step is `cut.inner` elements. Each slice has a slot, counted from the task's first step.
  struct window {
    std::size_t index;
    sweep::slicing cut;
    std::int64_t first_step;
    std::vector<Sum> sums;
  };

  static bool follows_from_columns(const sweep::weighed_pair& pair, const sweep::slicing& cut) {
    return cut.follows_from(sweep::slicing::into_columns(pair.columns));
  }

  static std::vector<Sum> merge_columns(std::int64_t count, const std::vector<task_tally>& tasks) {
    // Fewer are not worth a thread.
    constexpr std::int64_t part = 1 << 14;
    std::vector<Sum> sums(count);
    parallel_for(ceil_div(count, part), [&](std::int64_t index) {
      for (const task_tally& task : tasks) {
        for (std::int64_t i = index * part; i < std::min(count, (index + 1) * part); ++i) {
          sums[i] += task.columns_[i / strip_length].at(i % strip_length);
        }
      }
    });
    return sums;
  }

  Sum all_{};
  std::vector<Columns> columns_;
  std::vector<window> windows_;
};

}  // namespace kernelscope::cpu
