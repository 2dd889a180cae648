#include "backend/step_sums.hpp"

#include <algorithm>
#include <span>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"

namespace kernelscope::cpu {
namespace {

/// Decoded elements stay in the L1 cache.
constexpr std::int64_t batch = 512;
/// A task of this size is worth a thread. Their number bounds the memory for the sums of columns.
constexpr std::int64_t task_elements = 1 << 18, most_step_tasks = 32;

std::int64_t task_count(const step_operands& step) {
  return std::clamp<std::int64_t>(step.expected.size / task_elements, 1, std::min(step.rows, most_step_tasks));
}

/// Calls `visit(row, column, element)` for the rows of one task.
template <class Visit>
void visit_elements(const step_operands& step, std::int64_t task, const Visit& visit) {
  const std::int64_t tasks = task_count(step);
  std::int64_t row = step.rows * task / tasks, column = 0;
  const std::int64_t end = std::min(step.rows * (task + 1) / tasks * step.columns, step.expected.size);
  double expected[batch], actual[batch], sample[batch];
  for (std::int64_t first = row * step.columns; first < end; first += batch) {
    const std::int64_t count = std::min(batch, end - first);
    decode(step.expected, first, count, expected);
    decode(step.actual, first, count, actual);
    double noise[batch] = {};
    for (const layout& values : std::span(step.noise, step.samples)) {
      decode(values, first, count, sample);
      for (std::int64_t i = 0; i < count; ++i) noise[i] += (sample[i] - expected[i]) * (sample[i] - expected[i]);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      visit(row, column, step_element{expected[i], actual[i], noise[i]});
      if (++column < step.columns) continue;
      column = 0;
      ++row;
    }
  }
}

}  // namespace

template <class Sums>
std::vector<Sums> sum_rows(const step_operands& step, const std::vector<step_row>& rows) {
  std::vector<Sums> sums(step.rows);
  parallel_for(task_count(step), [&](std::int64_t task) {
    visit_elements(step, task, [&](std::int64_t row, std::int64_t, const step_element& each) {
      sums[row].add(each, rows[row], step);
    });
  });
  return sums;
}

template std::vector<size_sums> sum_rows(const step_operands&, const std::vector<step_row>&);
template std::vector<step_error_sums> sum_rows(const step_operands&, const std::vector<step_row>&);

std::vector<step_column_sums> sum_columns(const step_operands& step, const std::vector<step_row>& rows) {
  std::vector<step_column_sums> parts(task_count(step) * step.columns);
  parallel_for(task_count(step), [&](std::int64_t task) {
    visit_elements(step, task, [&](std::int64_t row, std::int64_t column, const step_element& each) {
      parts[task * step.columns + column].add(each, rows[row], step);
    });
  });
  return merge_columns(parts.data(), parts.size(), step.columns);
}

}  // namespace kernelscope::cpu
