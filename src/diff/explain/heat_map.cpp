#include <limits>

#include "diff/explain/explain.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {

heat_map make_heat_map(const decoded_pair& pair) {
  constexpr std::int64_t most_rows = 64, most_columns = 128;
  // A single row is folded, as it would be too thin to see.
  const std::int64_t width =
      pair.size == pair.columns ? std::min(pair.size, 64 * (1 + pair.size / 4096)) : pair.columns;
  const std::int64_t height = ceil_div(pair.size, width);
  heat_map map{std::min(height, most_rows), std::min(width, most_columns)};
  map.element.assign(map.rows * map.columns, pair.size - 1);
  map.error.assign(map.element.size(), -1);
  for (std::int64_t i = 0; i < pair.size; ++i) {
    float error = std::abs(pair.error_at(i));
    if (pair.nonfinite_errors > 0 && pair.x[i] == 0 && pair.y[i] == 0 && !pair.part().excluded.holds(i) &&
        classify_element(pair.reference_at(i), pair.run_at(i)) == element_kind::nonfinite_error) {
      error = std::numeric_limits<float>::infinity();
    }
    const std::int64_t cell = i / width * map.rows / height * map.columns + i % width * map.columns / width;
    if (error <= map.error[cell]) continue;
    map.error[cell] = error;
    map.element[cell] = i;
  }
  for (float& error : map.error) error = std::max(error, 0.0F);
  for (std::int64_t& element : map.element) {
    map.reference.push_back(pair.reference_at(element));
    map.run.push_back(pair.run_at(element));
    element += pair.first;
  }
  return map;
}

}  // namespace kernelscope::diagnose
