#include <functional>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/box.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

constexpr std::int64_t a_few = 12;
/// How far the largest error stands above those that are left, for a few elements and for a larger share.
constexpr float few_stand_out = 2, many_stand_out = 12;

/// The error above which elements stand out, if no more than `most` do and the rest is noise.
std::optional<float> find_threshold(const decoded_pair& pair, std::vector<float>& errors, std::int64_t most,
                                    float margin) {
  std::nth_element(errors.begin(), errors.begin() + most, errors.end(), std::greater());
  const float next = errors[most], top = *std::max_element(errors.begin(), errors.begin() + most);
  double squares = 0;
  for (std::int64_t i = most; i < pair.size; ++i) squares += static_cast<double>(errors[i]) * errors[i];
  if (top <= margin * next || !pair.is_noise(std::sqrt(squares / static_cast<double>(pair.size)))) return std::nullopt;
  return std::min(std::max(next * few_stand_out, static_cast<float>(6 * pair.noise)), top * 0.99F);
}

bool fills_a_box(const decoded_pair& pair, const std::vector<std::int64_t>& wrong) {
  if (std::ssize(wrong) < 8) return false;
  const box part = enclose(pair, [&](std::int64_t i) { return std::ranges::binary_search(wrong, i); });
  std::int64_t volume = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) volume += part.holds(i) ? 1 : 0;
  return std::ssize(wrong) * 3 >= volume &&
         pair.slicings().size() + (wrong.back() - wrong.front() < 2 * std::ssize(wrong)) > 1;
}

}  // namespace

std::optional<explanation> sparse(const decoded_pair& pair) {
  constexpr std::size_t most_shown = 4;
  if (pair.size < 4) return std::nullopt;
  std::vector<float> errors(pair.size);
  for (std::int64_t i = 0; i < pair.size; ++i) errors[i] = std::abs(pair.error_at(i));
  const bool small = pair.size < 8 * a_few;
  auto threshold = find_threshold(pair, errors, small ? std::max<std::int64_t>(pair.size / 8, 1) : a_few,
                                  small ? 2 * few_stand_out : few_stand_out);
  if (!threshold && pair.size > 50 * a_few) threshold = find_threshold(pair, errors, pair.size / 50, many_stand_out);
  if (!threshold) return std::nullopt;

  std::vector<std::int64_t> wrong;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (std::abs(pair.error_at(i)) > *threshold) wrong.push_back(i);
  }
  if (wrong.empty() || fills_a_box(pair, wrong)) return std::nullopt;
  explanation how{"sparse"};
  how.measured.push_back(formatted("{} of {} {} wrong, and the rest is noise.", counted(std::ssize(wrong), "element"),
                                   pair.size, wrong.size() == 1 ? "is" : "are"));
  for (std::size_t i = 0; i < std::min(wrong.size(), most_shown); ++i) {
    how.measured.push_back(formatted("At {}.", element_text(pair, wrong[i])));
  }
  how.guesses.emplace_back(
      "Stray elements suggest a race, a missing barrier or a write out of bounds. If they move "
      "from run to run, it is a race.");
  how.evidence["count"] = std::int64_t{std::ssize(wrong)};
  add_position(how, "first", pair, wrong.front());
  add_bounds(enclose(pair, [&](std::int64_t i) { return std::ranges::binary_search(wrong, i); }), pair, how);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
