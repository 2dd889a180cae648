#include "print/excerpt.hpp"

#include <algorithm>

#include "backend/pick.hpp"
#include "core/format.hpp"

namespace kernelscope {
namespace {

/// Someone who asks for a short range, such as the first 20, wants to see all of it.
constexpr std::int64_t longest_range_shown_whole = 64;

void check_options(const print_options& options) {
  if (options.digits && (*options.digits < 1 || *options.digits > 17)) {
    fail("print", "{} digits; expected 1 to 17", *options.digits);
  }
  if (options.edge_items < 1 || options.threshold < 0 || options.line_width < 1) {
    fail("print", "edge_items {}, threshold {} and line_width {}; expected at least 1, 0 and 1", options.edge_items,
         options.threshold, options.line_width);
  }
}

std::int64_t product(const std::vector<std::int64_t>& counts) {
  std::int64_t result = 1;
  for (const std::int64_t count : counts) result *= count;
  return result;
}

/// How many positions of each kept axis to show.
std::vector<std::int64_t> shown_counts(const selection& from, const print_options& options) {
  std::vector<std::int64_t> counts;
  counts.reserve(from.kept.size());
  for (const int axis : from.kept) counts.push_back(from.ranges[axis].count);
  if (product(counts) <= options.threshold) return counts;
  std::vector<bool> asked_for;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    asked_for.push_back(counts[i] < from.whole.shape()[from.kept[i]] && counts[i] <= longest_range_shown_whole);
    if (!asked_for[i]) counts[i] = std::min(counts[i], 2 * std::int64_t{options.edge_items});
  }
  // Six positions on each of eight axes would be 1.7 million values, so the outer axes give way.
  for (std::size_t i = 0; i + 2 < counts.size() && product(counts) > options.threshold; ++i) {
    if (!asked_for[i]) counts[i] = std::min<std::int64_t>(counts[i], 2);
  }
  return counts;
}

}  // namespace

excerpt take_excerpt(const selection& from, const print_options& options, stream on) {
  check_options(options);
  const tensor_view tensor = from.view();
  excerpt result{from, std::vector<std::vector<std::int64_t>>(tensor.rank()), {}};
  if (tensor.size() == 0) return result;
  const std::vector<std::int64_t> counts = shown_counts(from, options);
  if (product(counts) > most_values_shown) {
    fail("print", "{} values to show; expected at most {}: take a slice", product(counts), most_values_shown);
  }
  std::vector<std::int64_t> offsets{0};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t skipped = tensor.shape()[axis] - counts[axis];
    std::vector<std::int64_t>& positions = result.positions[axis];
    for (std::int64_t i = 0; i < counts[axis]; ++i) positions.push_back(i < counts[axis] / 2 ? i : i + skipped);
    std::vector<std::int64_t> inner;
    inner.reserve(offsets.size() * positions.size());
    for (const std::int64_t outer : offsets) {
      for (const std::int64_t position : positions) inner.push_back(outer + position * tensor.strides()[axis]);
    }
    offsets = std::move(inner);
  }
  result.codes = pick_codes(tensor, offsets, on);
  return result;
}

}  // namespace kernelscope
