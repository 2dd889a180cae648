// A few errors far above the rest are usually a race. These are the ways in which rounding makes them too.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "diff/measure/closer_look.hpp"
#include "diff/measure/rough_rows.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// A massive input is among the last few tensors. The sign for a gradient comes a whole forward pass before it.
constexpr std::int64_t input_reach = 8, sign_reach = 4096;
/// A value is massive at this many times its tensor's typical magnitude.
constexpr double least_massive = 8;
/// What an operation adds to the error of a massive input, in units of the noise times its size.
constexpr double added_noise = 8;

/// More than one element in so many are no strays.
constexpr std::int64_t rarest_share = 20;

/// Nor are more than this, which bounds the memory for their places.
constexpr std::int64_t most_strays = 1 << 23;

/// Looking at so many strays is worth a thread.
constexpr std::int64_t strays_per_task = 1 << 13;

struct element {
  double reference = 0, run = 0;

  double error() const { return std::abs(run - reference); }
  bool changes_sign() const { return (reference > 0) != (run > 0) || (reference < 0) != (run < 0); }
};

struct elements {
  explicit elements(const tensor_pair& pair)
      : values(read_valid(pair)), reference(collapse(values.reference.view)), run(collapse(values.run.view)) {}

  element operator[](std::int64_t flat) const {
    return {decode(reference.type, reference.code_at(flat)), decode(run.type, run.code_at(flat))};
  }

  pair_values values;
  layout reference, run;
};

/// The places of the errors above `least`. Empty if they are too many to be strays.
std::vector<std::int64_t> find_strays(const elements& now, double least) {
  const std::int64_t most = std::min(1 + now.run.size / rarest_share, most_strays);
  std::atomic<std::int64_t> count = 0;
  const auto add_row = [&](std::int64_t first, std::span<const float> errors, std::vector<std::int64_t>& found) {
    if (count > most) return false;
    const std::int64_t before = std::ssize(found);
    for (std::int64_t i = 0; i < std::ssize(errors); ++i) {
      if (std::abs(errors[i]) > least) found.push_back(first + i);
    }
    count += std::ssize(found) - before;
    return true;
  };
  auto strays =
      search_rough_rows<std::int64_t>(operands(now.values.reference.view, now.values.run.view), least, add_row);
  if (count > most) return {};
  return strays;
}

/// Those of the strays that are no more than the noise of a value in the same place which stands out in `input`. Empty
/// if they are under half.
std::vector<std::int64_t> left_by_massive(const std::vector<std::int64_t>& strays, const elements& now,
                                          const elements& input, const observation& seen) {
  const double noise = std::max(seen.measured.levels[typical_row], seen.format.noise);
  const double massive = least_massive * seen.measured.magnitude;
  const auto is_left = [&](std::int64_t flat) {
    const element before = input[flat];
    const bool stands_out = std::abs(before.reference) > massive || before.error() > noise * massive;
    const double allowed = steepest_activation * before.error() + added_noise * noise * std::abs(before.reference);
    return stands_out && now[flat].error() <= allowed;
  };
  std::atomic<std::int64_t> others = 0;
  const auto are_too_few = [&] { return 2 * others > std::ssize(strays); };
  cpu::parallel_for(ceil_div(std::ssize(strays), strays_per_task), [&](std::int64_t task) {
    const auto rest = std::span(strays).subspan(task * strays_per_task);
    const auto own = rest.first(std::min(std::ssize(rest), strays_per_task));
    if (!are_too_few()) others += std::ssize(own) - std::ranges::count_if(own, is_left);
  });
  std::vector<std::int64_t> found;
  if (!are_too_few()) std::ranges::copy_if(strays, std::back_inserter(found), is_left);
  return found;
}

/// The elements whose sign differs in `gate`, if they switch the strays on or off.
std::vector<std::int64_t> switched_by(const std::vector<std::int64_t>& strays, const elements& now,
                                      const elements& gate) {
  const auto flips = [&](std::int64_t flat) { return (gate[flat].reference > 0) != (gate[flat].run > 0); };
  const auto is_switched = [&](std::int64_t flat) { return now[flat].changes_sign(); };
  std::vector<std::int64_t> flipped;
  if (!std::ranges::all_of(strays, flips) || !std::ranges::all_of(strays, is_switched)) return flipped;
  for (std::int64_t flat = 0; flat < gate.run.size; ++flat) {
    if (flips(flat)) flipped.push_back(flat);
    if (flipped.size() > 2 * strays.size()) return {};
  }
  // Among many tensors, one has a flip at any given place. Only the true gate has nearly all its flips followed, and by
  // more than the same small change of sign.
  const bool followed = 10 * std::ranges::count_if(flipped, is_switched) >= 9 * std::ssize(flipped);
  return followed ? flipped : std::vector<std::int64_t>();
}

}  // namespace

std::optional<excused_part> excuse_elements(const observed_run& run, std::int64_t position, double least) {
  std::vector<std::int64_t> sources;
  for (std::int64_t at = position - 1; at >= std::max<std::int64_t>(position - sign_reach, 0); --at) {
    const bool has_same_shape = run.pairs[at].shape == run.pairs[position].shape;
    if (run.seen[at].is == observation::kind::floats && has_same_shape) sources.push_back(at);
  }
  if (sources.empty()) return std::nullopt;
  const elements now(run.pairs[position]);
  const std::vector<std::int64_t> strays = find_strays(now, least);
  if (strays.empty()) return std::nullopt;

  for (const std::int64_t at : sources) {
    const elements earlier(run.pairs[at]);
    if (earlier.run.size != now.run.size) continue;
    excused_part part{.cause = excuse::sign_flip, .position = position, .source = at};
    std::vector<std::int64_t> found = switched_by(strays, now, earlier);
    if (found.empty() && position - at <= input_reach) {
      part.cause = excuse::massive_input;
      found = left_by_massive(strays, now, earlier, run.seen[at]);
    }
    if (2 * found.size() < strays.size()) continue;
    part.elements.units.resize(now.run.size);
    for (const std::int64_t flat : found) part.elements.units[flat] = true;
    return part;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose
