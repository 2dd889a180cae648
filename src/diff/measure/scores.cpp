#include "diff/measure/scores.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "backend/cpu/decode.hpp"
#include "diff/measure/observe.hpp"

namespace kernelscope::diagnose {
namespace {

/// An engine may choose before it rounds the scores that it shows, or after it has rounded them once more, as in a
/// softmax. So scores that are this many roundoffs apart may count as equal.
constexpr double tie_width = 3;

/// By how much the lowest of the first `k` in `order` leads the highest of the others.
float lead(const std::vector<float>& values, const std::vector<std::int64_t>& order, std::int64_t k) {
  const auto score = [&](std::int64_t choice) { return values[choice]; };
  const std::span all(order);
  return score(std::ranges::min(all.first(k), {}, score)) - score(std::ranges::max(all.subspan(k), {}, score));
}

}  // namespace

scores::scores(const tensor_pair& pair, double roundoff, bool last_position)
    : values_(read_valid(pair)),
      width_(pair.shape[pair.shape.size() - 1]),
      roundoff_(roundoff),
      reference_(width_),
      run_(width_) {
  if (!last_position || pair.shape.size() < 2) return;
  for (tensor_view* side : {&values_.reference.view, &values_.run.view}) {
    *side = side->select(-2, side->shape()[side->rank() - 2] - 1);
  }
}

token_set scores::no_tokens() const {
  const dims& shape = values_.run.view.shape();
  return {std::vector<std::int64_t>(shape.begin(), shape.end() - 1), std::vector<bool>(tokens())};
}

void scores::read(std::int64_t token) {
  cpu::decode(collapse(values_.reference.view), token * width_, width_, reference_.data());
  cpu::decode(collapse(values_.run.view), token * width_, width_, run_.data());
  for (std::vector<float>* side : {&reference_, &run_}) {
    std::ranges::replace_if(*side, [](float value) { return std::isnan(value); }, -INFINITY);
  }
}

std::vector<scores::outcome> scores::compare_top(std::int64_t token, std::int64_t most) {
  read(token);
  std::vector<std::int64_t> order(width_);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + most, std::greater(), [&](std::int64_t i) { return reference_[i]; });
  std::vector<outcome> outcomes(most, outcome::same);
  for (std::int64_t k = 1; k <= most; ++k) {
    const float in_reference = lead(reference_, order, k), in_run = lead(run_, order, k);
    const double tie = tie_width * roundoff_ * std::abs(reference_[order[k - 1]]);
    // Scores that are equal on both sides are so by construction, as the halves of a rotary table are.
    const bool always_equal = in_reference == 0 && in_run == 0 && info(values_.reference.view.type()).bits >= 32;
    if (std::min(in_reference, in_run) <= tie && !always_equal) outcomes[k - 1] = outcome::tied;
    if (in_run < 0 && in_reference > 0) outcomes[k - 1] = outcome::flipped;
  }
  return outcomes;
}

bool scores::are_best(std::int64_t token, const std::vector<std::int64_t>& chosen, bool by_run) {
  read(token);
  std::vector<float> sorted = by_run ? run_ : reference_;
  const auto last = sorted.begin() + std::ssize(chosen) - 1;
  std::ranges::nth_element(sorted, last, std::greater());
  const double rounding = tie_width * roundoff_ * std::abs(*std::max_element(sorted.begin(), last + 1));
  return std::ranges::all_of(chosen, [&](std::int64_t choice) {
    const double noise = by_run ? 2 * std::abs(run_[choice] - reference_[choice]) : 0;
    return (by_run ? run_ : reference_)[choice] >= *last - rounding - noise;
  });
}

}  // namespace kernelscope::diagnose
