#include "backend/cpu/sweep/strip.hpp"

#include <algorithm>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/sweep/vectorised.hpp"

namespace kernelscope::cpu {
namespace {

using sweep::role;

void set_values(strip& elements, int i, const sweep::element_values& values) {
  elements.x[i] = values.x;
  elements.y[i] = values.y;
  elements.differences[i] = values.difference;
  elements.roles[i] = values.is;
}

// These two leave the elements that they cannot classify outside, and say whether there were none.

bool read_as_floats(const sweep::weighed_pair& pair, strip& elements) {
  decode(pair.reference, elements.first, elements.count, elements.x);
  decode(pair.run, elements.first, elements.count, elements.y);
  int undecided = 0;
  vectorised([&elements, &undecided, count = elements.count, highest_fill = pair.highest_fill] {
    int found = 0;
    for (int i = 0; i < count; ++i) {
      const sweep::element_values values = sweep::classify_quickly(highest_fill, elements.x[i], elements.y[i]);
      found |= values.is == role::outside ? 1 : 0;
      set_values(elements, i, values);
    }
    undecided = found;
  });
  return undecided == 0;
}

bool read_as_doubles(const sweep::weighed_pair& pair, strip& elements) {
  alignas(64) double x[strip_length], y[strip_length];
  decode(pair.reference, elements.first, elements.count, x);
  decode(pair.run, elements.first, elements.count, y);
  const double highest_fill = std::max(pair.reference_fill, -least_usual_fill);
  int undecided = 0;
  vectorised([&elements, &x, &y, &undecided, highest_fill, count = elements.count, prescale = pair.prescale] {
    int found = 0;
    for (int i = 0; i < count; ++i) {
      const float is_sure = ((x[i] > highest_fill) & (x[i] < HUGE_VAL) & sweep::is_finite(y[i])) ? 1.0 : 0.0;
      sweep::element_values values = sweep::ordinary_values(prescale, x[i], y[i]);
      values.is = is_sure != 0 ? role::ordinary : role::outside;
      found |= is_sure != 0 ? 0 : 1;
      set_values(elements, i, values);
    }
    undecided = found;
  });
  return undecided == 0;
}

void classify_the_rest(const sweep::weighed_pair& pair, strip& elements) {
  alignas(64) double x[strip_length], y[strip_length];
  decode(pair.reference, elements.first, elements.count, x);
  decode(pair.run, elements.first, elements.count, y);
  for (int i = 0; i < elements.count;) {
    if (elements.roles[i] != role::outside) {
      ++i;
      continue;
    }
    // A mask mostly comes in long runs of one value.
    const sweep::element_values values = sweep::classify(pair, x[i], y[i]);
    const int first = i;
    do {
      set_values(elements, i++, values);
    } while (i < elements.count && x[i] == x[first] && y[i] == y[first]);
  }
}

void leave_out_excluded(const sweep::weighed_pair& pair, strip& elements) {
  for (int begin = 0, end = 0; begin < elements.count; begin = end) {
    const std::int64_t left = pair.unit_size - (pair.unit_offset + elements.first + begin) % pair.unit_size;
    end = static_cast<int>(std::min<std::int64_t>(elements.count, begin + left));
    if (!pair.excludes(elements.first + begin)) continue;
    for (int i = begin; i < end; ++i) {
      set_values(elements, i, sweep::excluded_values(sweep::value_at(pair.run, elements.first + i)));
    }
  }
}

void make_ordinary_zeros(strip& elements) {
  for (float* field : {elements.x, elements.y, elements.differences, elements.weights, elements.errors}) {
    std::fill_n(field, elements.padded, 0.0F);
  }
  std::fill_n(elements.roles, elements.count, role::ordinary);
  std::fill(elements.roles + elements.count, elements.roles + elements.padded, role::outside);
}

/// Which elements of a strip are selected.
class strip_mask {
 public:
  /// Whether any is.
  bool choose(const sweep::selector& among, sweep::selector::state known, const strip& elements) {
    if ((known & sweep::selector::varies) != 0) known = among.state_of(elements.first, elements.count);
    if (known == 0) return false;
    takes_all_ = among.takes_all(known);
    if (takes_all_) return true;
    const int count = elements.count, column = elements.column;
    if ((known & sweep::selector::varies) != 0) {
      for (int i = 0; i < count; ++i) taken_[i] = among.takes(among.state_of(elements.first + i, 1), column + i);
    } else {
      vectorised([this, known, count, in_parts = among.in_parts, flags = among.flags + column] {
        KS_INDEPENDENT_ITERATIONS
        for (int i = 0; i < count; ++i) taken_[i] = sweep::selector::takes_boxes(known & flags[i], in_parts);
      });
    }
    int any = 0;
    for (int i = 0; i < count; ++i) any |= taken_[i];
    return any != 0;
  }

  void apply(strip& elements) const {
    if (takes_all_) return;
    vectorised([this, &elements, count = elements.count] {
      for (int i = 0; i < count; ++i) {
        // With conditions in place of these products, the compiler masks its stores, which some processors do slowly.
        const auto kept = static_cast<float>(taken_[i]);
        const int is =
            static_cast<int>(elements.roles[i]) * taken_[i] + static_cast<int>(role::outside) * (1 - taken_[i]);
        set_values(elements, i, {elements.x[i] * kept, elements.y[i] * kept, elements.differences[i] * kept, role{is}});
      }
    });
  }

 private:
  alignas(64) std::int32_t taken_[strip_length];
  bool takes_all_ = true;
};

void prefetch_strip(const layout& values, std::int64_t flat, std::int64_t count) {
  constexpr std::int64_t cache_line = 64;
  if (!values.is_contiguous() || flat + count > values.size) return;
  const unsigned char* const start = values.data + flat * values.bits / 8;
  for (std::int64_t byte = 0; byte < count * values.bits / 8; byte += cache_line) {
    __builtin_prefetch(start + byte, 0, 2);
    // Without this, g++ takes the function for one that does nothing, and drops its calls.
    asm volatile("");
  }
}

void read_selected(const sweep::weighed_pair& pair, const strip_mask& mask, strip& elements) {
  prefetch_later_strip(pair, elements.first);
  elements.read(pair);
  mask.apply(elements);
  elements.weigh(pair);
}

}  // namespace

void prefetch_later_strip(const sweep::weighed_pair& pair, std::int64_t first) {
  const std::int64_t later = first + rows_together * std::max<std::int64_t>(pair.columns, strip_length);
  const std::int64_t count = std::min<std::int64_t>(pair.columns, strip_length);
  prefetch_strip(pair.reference, later, count);
  prefetch_strip(pair.run, later, count);
}

void strip::move_to(const sweep::weighed_pair& pair, std::int64_t new_row, int new_column) {
  row = new_row;
  column = new_column;
  first = row * pair.columns + column;
  count = std::min(strip_length, pair.length_of(row) - column);
  padded = round_up(count, lane_count);
}

void strip::read(const sweep::weighed_pair& pair) {
  const bool are_classified = pair.is_wide ? read_as_doubles(pair, *this) : read_as_floats(pair, *this);
  if (!are_classified) classify_the_rest(pair, *this);
  if (pair.excluded != nullptr) leave_out_excluded(pair, *this);
  for (int i = count; i < padded; ++i) set_values(*this, i, {});
}

void strip::weigh(const sweep::weighed_pair& pair) {
  inverse_scale = pair.summaries[row].inverse_scale;
  vectorised([this, length = count, inverse = inverse_scale, squared_columns = pair.squared_columns + column] {
    KS_INDEPENDENT_ITERATIONS
    for (int i = 0; i < length; ++i) {
      const sweep::element each = sweep::weigh(0, {x[i], y[i], differences[i], roles[i]}, inverse, squared_columns[i]);
      weights[i] = each.weight;
      errors[i] = each.error;
    }
  });
  for (int i = count; i < padded; ++i) weights[i] = errors[i] = 0;
}

void visit_strips(const sweep::weighed_pair& pair, const sweep::selector& among, row_range rows,
                  const std::function<void(const strip&)>& visit, strip_content content) {
  strip elements;
  strip_mask mask;
  for (std::int64_t top = rows.begin; top < rows.end; top += rows_together) {
    const int height = static_cast<int>(std::min<std::int64_t>(rows_together, rows.end - top));
    sweep::selector::state states[rows_together] = {};
    for (int i = 0; i < height; ++i) states[i] = among.state_of_row(pair, top + i);
    for (int column = 0; column < pair.columns; column += strip_length) {
      for (int i = 0; i < height; ++i) {
        if (states[i] == 0 || column >= pair.length_of(top + i)) continue;
        elements.move_to(pair, top + i, column);
        if (!mask.choose(among, states[i], elements)) continue;
        if (content == strip_content::weighed_values) {
          read_selected(pair, mask, elements);
        } else {
          make_ordinary_zeros(elements);
          mask.apply(elements);
        }
        visit(elements);
      }
    }
  }
}

std::vector<row_range> tasks_for(const sweep::weighed_pair& pair, const sweep::selector& among,
                                 std::int64_t sum_count) {
  // A task must be worth a thread, and worth its sums. The sums of all tasks together take some 100 MB at the most.
  constexpr std::int64_t least_elements = 1 << 18, elements_per_sum = 256, ample_elements = 1 << 22;
  constexpr std::int64_t most_tasks = 32, most_sums = 1 << 21;
  const std::int64_t begin = among.first[0] / pair.columns;
  const std::int64_t rows = ceil_div(std::min(among.end[0], pair.size), pair.columns) - begin;
  const std::int64_t elements = std::clamp(elements_per_sum * sum_count, least_elements, ample_elements);
  const std::int64_t wanted = std::min({rows * pair.columns / elements, rows, most_sums / sum_count, most_tasks});
  std::vector<row_range> tasks(std::max<std::int64_t>(wanted, 1));
  const std::int64_t count = std::ssize(tasks);
  for (std::int64_t i = 0; i < count; ++i) tasks[i] = {begin + rows * i / count, begin + rows * (i + 1) / count};
  return tasks;
}

}  // namespace kernelscope::cpu
