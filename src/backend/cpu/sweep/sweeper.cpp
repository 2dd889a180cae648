#include "backend/sweep/sweeper.hpp"

#include "backend/cpu/sweep/add_up.hpp"
#include "backend/cpu/sweep/survey.hpp"
#include "backend/cpu/sweep/vectorised.hpp"

namespace kernelscope::cpu {
namespace {

using sweep::moments;
using sweep::slicing;

struct column_counts {
  alignas(64) std::int32_t counts[strip_length] = {};

  std::int64_t at(int column) const { return counts[column]; }
};

using mark_tally = task_tally<std::int64_t, column_counts>;

/// 1 for each element of a strip that is marked, and 0 for the others.
class strip_marks {
 public:
  strip_marks(const sweep::weighed_pair& pair, const sweep::mark& wanted, const strip& elements)
      : padded_(elements.padded) {
    vectorised([this, wanted, &elements, padded = padded_] {
      for (int i = 0; i < padded; ++i) marks_[i] = wanted.takes_value(elements.at(i)) ? 1 : 0;
    });
    if (!wanted.needs_code()) return;
    const std::uint64_t fill = poison_code(pair.run.type);
    for (int i = 0; i < elements.count; ++i) {
      if (marks_[i] != 0 && !wanted.takes_code(pair.run.code_at(elements.first + i), fill)) marks_[i] = 0;
    }
  }

  /// It returns their count.
  int add_to(column_counts& columns) const {
    int count = 0;
    vectorised([this, &columns, &count, padded = padded_] {
      int found = 0;
      for (int i = 0; i < padded; ++i) {
        found += marks_[i];
        columns.counts[i] += marks_[i];
      }
      count = found;
    });
    return count;
  }

  std::int64_t at(int i) const { return marks_[i]; }
  /// These two need a mark.
  int first() const { return static_cast<int>(std::find(marks_, marks_ + padded_, 1) - marks_); }
  int last() const {
    int i = padded_ - 1;
    while (marks_[i] == 0) --i;
    return i;
  }

 private:
  alignas(64) std::int32_t marks_[strip_length];
  int padded_;
};

void add_to_blocks(const strip& elements, const sweep::block_grid& grid, std::vector<moments>& blocks) {
  for (int i = 0; i < elements.count;) {
    const std::int64_t row = (elements.first + i) / grid.width, column = elements.first + i - row * grid.width;
    const std::int64_t row_end = std::min<std::int64_t>(elements.count, i + grid.width - column);
    std::int64_t block = row / grid.rows * grid.across() + column / grid.columns;
    for (std::int64_t end = i + grid.columns - column % grid.columns; i < row_end; end += grid.columns, ++block) {
      // The strip may go on into the blocks of another task.
      if (elements.roles[i] == sweep::role::outside) {
        i = static_cast<int>(std::min(end, row_end));
        continue;
      }
      moments sums = blocks[block];
      for (; i < std::min(end, row_end); ++i) sums += moments::if_ordinary(elements.at(i));
      blocks[block] = sums;
    }
  }
}

class host_sweeper final : public sweep::sweeper {
 public:
  explicit host_sweeper(const sweep::weighed_pair& pair) : pair_(pair), summaries_(pair.rows) {
    pair_.summaries = summaries_.data();
  }

  sweep::profile survey(const std::vector<slicing>& cuts, const sweep::peak_grid& cells) override {
    return survey_rows(pair_, cuts, cells);
  }

  sweep::tally<moments> sum_slices(const sweep::selection& among, const std::vector<slicing>& cuts) override {
    const sweep::host_selector chosen(among, pair_.columns);
    const std::vector<row_range> tasks = tasks_for(pair_, chosen.rule(), moment_tally::sum_count(pair_, cuts));
    std::vector<moment_tally> tallies(tasks.size());
    parallel_for(std::ssize(tasks), [&](std::int64_t task) {
      moment_tally own(pair_, cuts, tasks[task]);
      visit_strips(pair_, chosen.rule(), tasks[task], [&](const strip& elements) { add_to_tally(elements, own); });
      tallies[task] = std::move(own);
    });
    return moment_tally::merge(pair_, cuts, tallies);
  }

  std::vector<moments> sum_blocks(const sweep::block_grid& grid) override {
    const sweep::host_selector everything({}, pair_.columns);
    const std::int64_t bands = ceil_div(grid.height, grid.rows), band_size = grid.rows * grid.width;
    const std::int64_t tasks = std::min(std::ssize(tasks_for(pair_, everything.rule(), 1)), bands);
    std::vector<moments> blocks(grid.count());
    parallel_for(tasks, [&](std::int64_t task) {
      sweep::selector own = everything.rule();
      own.first[0] = bands * task / tasks * band_size;
      own.end[0] = std::min(bands * (task + 1) / tasks * band_size, pair_.size);
      const row_range rows{own.first[0] / pair_.columns, ceil_div(own.end[0], pair_.columns)};
      visit_strips(pair_, own, rows, [&](const strip& elements) { add_to_blocks(elements, grid, blocks); });
    });
    return blocks;
  }

  sweep::marked locate(const sweep::mark& wanted, const sweep::selection& among,
                       const std::vector<slicing>& cuts) override {
    const sweep::host_selector chosen(among, pair_.columns);
    const std::vector<row_range> tasks = tasks_for(pair_, chosen.rule(), mark_tally::sum_count(pair_, cuts));
    std::vector<mark_tally> tallies(tasks.size());
    std::vector<sweep::marked> ends(tasks.size());
    parallel_for(std::ssize(tasks), [&](std::int64_t task) {
      mark_tally own(pair_, cuts, tasks[task]);
      ends[task] = locate_in_rows(wanted, chosen.rule(), tasks[task], own);
      tallies[task] = std::move(own);
    });
    sweep::marked result{mark_tally::merge(pair_, cuts, tallies)};
    for (const sweep::marked& part : ends) {
      result.first = std::min(result.first, part.first);
      result.last = std::max(result.last, part.last);
    }
    return result;
  }

  std::vector<sweep::picked_element> pick(const std::vector<std::int64_t>& flats) override {
    // Scattered elements miss the cache, so many are asked for at once.
    constexpr std::size_t ahead = 16;
    std::vector<sweep::picked_element> picked(flats.size());
    // This is for the fused multiply-add.
    vectorised([&] {
      for (std::size_t i = 0; i < flats.size() + ahead; ++i) {
        for (const layout* values : {&pair_.reference, &pair_.run}) {
          if (i < flats.size() && values->is_contiguous())
            __builtin_prefetch(values->data + flats[i] * values->bits / 8);
        }
        if (i >= ahead) picked[i - ahead] = sweep::pick_at(pair_, flats[i - ahead]);
      }
    });
    return picked;
  }

 private:
  void add_up(const sweep::any_term& term, const sweep::selection& among, void* result) override {
    add_up_term(pair_, term, sweep::host_selector(among, pair_.columns).rule(), result);
  }

  /// It returns the first and the last, without counts.
  sweep::marked locate_in_rows(const sweep::mark& wanted, const sweep::selector& among, row_range rows,
                               mark_tally& counts) const {
    sweep::marked ends;
    const auto add = [&](const strip& elements) {
      const strip_marks marks(pair_, wanted, elements);
      const int count = marks.add_to(counts.from_column(elements.column));
      if (count == 0) return;
      counts.add(elements.first, elements.count, count, [&](int i) { return marks.at(i); });
      if (elements.first < ends.first) ends.first = std::min(ends.first, elements.first + marks.first());
      if (elements.first > ends.last) ends.last = elements.first + marks.last();
    };
    visit_strips(pair_, among, rows, add, wanted.takes_all() ? strip_content::none : strip_content::weighed_values);
    return ends;
  }

  sweep::weighed_pair pair_;
  std::vector<sweep::row_summary> summaries_;
};

}  // namespace

std::unique_ptr<sweep::sweeper> make_sweeper(const sweep::weighed_pair& pair) {
  return std::make_unique<host_sweeper>(pair);
}

}  // namespace kernelscope::cpu
