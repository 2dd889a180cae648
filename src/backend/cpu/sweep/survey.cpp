#include "backend/cpu/sweep/survey.hpp"

#include "backend/cpu/sweep/column_peaks.hpp"

namespace kernelscope::cpu {
namespace {

/// For a smaller tensor, sums in doubles take less time than the rest of its explanation.
constexpr std::int64_t least_for_floats = 1 << 17;

/// One task of the first sweep. It reads a few rows for their scales, and then again from the cache.
class row_survey {
 public:
  row_survey(const sweep::weighed_pair& pair, const sweep::selector& everything, moment_tally& sums)
      : pair_(pair), everything_(everything), sums_(sums), peaks_(pair.columns) {}

  void add(row_range rows, const sweep::peak_grid& cells, std::vector<std::uint64_t>& keys) {
    for (top_ = rows.begin; top_ < rows.end;) {
      const std::int64_t band_end = ceil_div(cells.cell_at(top_ * pair_.columns).band_end, pair_.columns);
      const std::int64_t end = std::min(band_end, rows.end);
      for (std::int64_t row = top_; row < end; row += rows_together)
        add_batch({row, std::min(row + rows_together, end)});
      peaks_.flush(cells, top_, keys);
      top_ = end;
    }
  }

  const sweep::value_sums& values() const { return values_; }
  bool met_plain_rows() const { return met_plain_rows_; }

 private:
  /// Rows must be added in order, for the peaks.
  void add_batch(row_range rows) {
    bool is_plain[rows_together];
    for (std::int64_t row = rows.begin; row < rows.end; ++row) is_plain[row - rows.begin] = find_scale(row);
    for (std::int64_t begin = rows.begin, end = begin; begin < rows.end; begin = end) {
      while (end < rows.end && is_plain[end - rows.begin] == is_plain[begin - rows.begin]) ++end;
      if (is_plain[begin - rows.begin]) {
        add_plain_rows({begin, end});
      } else {
        add_any_rows({begin, end});
      }
    }
  }

  /// Whether the row is plain.
  bool find_scale(std::int64_t row) {
    float& inverse_scale = pair_.summaries[row].inverse_scale;
    if (const auto of_plain = pair_.size < least_for_floats ? std::nullopt : scan_plain_row(pair_, row, values_)) {
      inverse_scale = *of_plain;
      return true;
    }
    strip elements;
    sweep::row_sums sums;
    for (int column = 0; column < pair_.length_of(row); column += strip_length) {
      elements.move_to(pair_, row, column);
      elements.read(pair_);
      add_values(elements, sums, values_);
    }
    inverse_scale = sweep::inverse_row_scale(sums.magnitudes, sums.nonzero, pair_.least_scale);
    values_.add_row(sums, inverse_scale);
    return false;
  }

  void add_plain_rows(row_range rows) {
    met_plain_rows_ = true;
    plain_tile tile;
    tile.rows = rows;
    for (tile.column = 0; tile.column < pair_.columns; tile.column += strip_length) {
      weigh_plain_tile(pair_, tile);
      add_plain_tile(tile, sums_.from_column(tile.column), peaks_.from_column(tile.column, top_));
      for (int strip = 0; strip < rows.end - rows.begin; ++strip) {
        const std::int64_t row = rows.begin + strip;
        raise_badness(row, tile.badness[strip]);
        sums_.add(row * pair_.columns + tile.column, tile.count, tile.sums[strip],
                  [&](int i) { return tile.moments_at(strip, i); });
      }
    }
  }

  void add_any_rows(row_range rows) {
    visit_strips(pair_, everything_, rows, [this](const strip& elements) {
      raise_badness(elements.row, peaks_.add(elements, top_));
      add_to_tally(elements, sums_);
    });
  }

  void raise_badness(std::int64_t row, float badness) {
    pair_.summaries[row].badness = std::max(pair_.summaries[row].badness, badness);
  }

  const sweep::weighed_pair& pair_;
  const sweep::selector& everything_;
  moment_tally& sums_;
  column_peaks peaks_;
  /// The first of the rows that the peaks are of.
  std::int64_t top_ = 0;
  sweep::value_sums values_;
  bool met_plain_rows_ = false;
};

}  // namespace

void add_to_tally(const strip& elements, moment_tally& into) {
  const sweep::moments whole = add_moments(elements, into.from_column(elements.column));
  into.add(elements.first, elements.count, whole, [&](int i) { return sweep::moments::if_ordinary(elements.at(i)); });
}

sweep::profile survey_rows(const sweep::weighed_pair& pair, const std::vector<sweep::slicing>& cuts,
                           const sweep::peak_grid& cells) {
  const sweep::host_selector everything({}, pair.columns);
  const std::vector<row_range> tasks = tasks_for(pair, everything.rule(), moment_tally::sum_count(pair, cuts));
  sweep::profile result{.peaks = std::vector<std::uint64_t>(cells.cell_count())};
  std::vector<moment_tally> tallies(tasks.size());
  std::vector<std::pair<sweep::value_sums, bool>> parts(tasks.size());
  parallel_for(std::ssize(tasks), [&](std::int64_t task) {
    moment_tally sums(pair, cuts, tasks[task]);
    row_survey survey(pair, everything.rule(), sums);
    survey.add(tasks[task], cells, result.peaks);
    parts[task] = {survey.values(), survey.met_plain_rows()};
    tallies[task] = std::move(sums);
  });
  for (const auto& [values, met_plain_rows] : parts) {
    result.values += values;
    result.is_rough = result.is_rough || met_plain_rows;
  }
  result.sums = moment_tally::merge(pair, cuts, tallies);
  return result;
}

}  // namespace kernelscope::cpu
