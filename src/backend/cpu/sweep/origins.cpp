#include "backend/cpu/sweep/origins.hpp"

#include <algorithm>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/sweep/vectorised.hpp"

namespace kernelscope::cpu {

strip_origins::strip_origins(const sweep::weighed_pair& pair, const strip& elements, const sweep::element_move& move) {
  for (int i = 0, length = 0; i < elements.count; i += length) {
    const std::int64_t flat = elements.first + i;
    const sweep::origin_run run = move.from(flat);
    length = static_cast<int>(std::min<std::int64_t>(run.length, elements.count - i));
    if (run.origin < 0) {
      clear(i, i + length);
    } else if (run.step == 1 && length >= lane_count) {
      length = static_cast<int>(std::min<std::int64_t>(length, pair.columns - run.origin % pair.columns));
      read_within_row(pair, run.origin, flat, i, length);
    } else {
      read_spaced(pair, run, flat, i, length);
    }
  }
  clear(elements.count, elements.padded);
  if (!pair.is_wide && pair.excluded == nullptr && weigh(pair.highest_fill, elements.padded)) return;
  for (int i = 0; i < elements.padded; ++i) {
    const bool has_moved = states_[i] == state::moved;
    const auto origin =
        has_moved ? sweep::origin_at(pair, move.from(elements.first + i).origin) : sweep::origin_values{};
    x_[i] = origin.x;
    weights_[i] = origin.weight;
  }
}

void strip_origins::clear(int begin, int end) {
  for (int i = begin; i < end; ++i) {
    x_[i] = 0;
    inverse_scales_[i] = squared_columns_[i] = 1;
    states_[i] = state::none;
  }
}

void strip_origins::read_within_row(const sweep::weighed_pair& pair, std::int64_t origin, std::int64_t flat, int at,
                                    int length) {
  const std::int64_t row = origin / pair.columns;
  decode(pair.reference, origin, length, x_ + at);
  std::copy_n(pair.squared_columns + (origin - row * pair.columns), length, squared_columns_ + at);
  std::fill_n(inverse_scales_ + at, length, pair.summaries[row].inverse_scale);
  std::fill_n(states_ + at, length, origin == flat ? state::same : state::moved);
}

void strip_origins::read_spaced(const sweep::weighed_pair& pair, const sweep::origin_run& run, std::int64_t flat,
                                int at, int length) {
  // The step as whole rows and as columns that are not negative, so that a carry stands in for a division.
  const std::int64_t rows = round_down(run.step, pair.columns) / pair.columns, columns = run.step - rows * pair.columns;
  std::int64_t row = run.origin / pair.columns, column = run.origin - row * pair.columns;
  for (int i = 0; i < length; ++i) {
    const std::int64_t origin = run.origin + i * run.step;
    x_[at + i] = static_cast<float>(sweep::value_at(pair.reference, origin));
    inverse_scales_[at + i] = pair.summaries[row].inverse_scale;
    squared_columns_[at + i] = pair.squared_columns[column];
    states_[at + i] = origin == flat + i ? state::same : state::moved;
    const bool carries = column + columns >= pair.columns;
    row += rows + (carries ? 1 : 0);
    column += columns - (carries ? pair.columns : 0);
  }
}

bool strip_origins::weigh(float highest_fill, int padded) {
  int special = 0;
  vectorised([this, &special, highest_fill, padded] {
    int found = 0;
    for (int i = 0; i < padded; ++i) {
      found |= sweep::is_plain(highest_fill, x_[i]) ? 0 : 1;
      weights_[i] = sweep::weight_of(x_[i], inverse_scales_[i], squared_columns_[i]);
    }
    special = found;
  });
  return special == 0;
}

}  // namespace kernelscope::cpu
