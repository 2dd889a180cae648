#include "diff/measure/observe.hpp"

#include <atomic>
#include <numeric>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/measure/finished_pages.hpp"
#include "diff/measure/pair_batches.hpp"
#include "diff/measure/summaries.hpp"
#include "diff/measure/value_kinds.hpp"

namespace kernelscope::diagnose {
namespace {

/// A run with fewer elements keeps the pages of its large tensors, for a closer look.
constexpr std::int64_t least_released_run = 1 << 24;

/// The declared count is of the stored tensor's first axis, which pairing may have moved past axes of length one.
void drop_padding(const tensor_pair& pair, const std::string* declared, const dims& stored, pair_values& values) {
  if (declared == nullptr || stored.empty()) return;
  const std::optional<std::int64_t> rows = whole_number(*declared);
  if (!rows) fail("diff", "{} has \"{}\" for its valid rows", printable(pair.run_name), printable(*declared));
  int axis = 0;
  while (axis < pair.shape.size() && pair.shape[axis] == 1 && stored[0] != 1) ++axis;
  if (axis == pair.shape.size() || pair.shape[axis] != stored[0]) return;
  const std::int64_t valid = std::min(*rows, values.run.view.shape()[axis]);
  values.reference.view = values.reference.view.slice(axis, 0, valid);
  values.run.view = values.run.view.slice(axis, 0, valid);
}

observation::misfit misfit_of(const tensor_pair& pair) {
  if (!pair.fault) return observation::misfit::none;
  const bool surely_paired = pair.method == pair_method::name || pair.method == pair_method::map;
  const bool of_shapes = pair.fault->pattern == "mismatch" && (surely_paired || pair.fault->kind == "missing_rank");
  return of_shapes ? observation::misfit::of_shapes : observation::misfit::of_values;
}

void observe_floats(const tensor_pair& pair, const operands& both, const element_counter& count_read,
                    observation& seen) {
  seen.is = observation::kind::floats;
  seen.measured = measure(both, count_read);
  const auto rounded_to = [](const layout& values, dtype stored) {
    return stored == dtype::f64 && holds_widened_f32(values) ? dtype::f32 : stored;
  };
  seen.format = inferred_precision(rounded_to(both.reference, pair.reference_type), rounded_to(both.run, pair.run_type),
                                   is_constant(both.reference) ? measurement{} : seen.measured);
  seen.underflows = underflows(seen.measured.magnitude, pair.run_type);
}

void observe_values(const tensor_pair& pair, const operands& both, bool exact, const element_counter& count_read,
                    observation& seen) {
  seen.all_padding =
      both.size == 0 && element_count(pair.reference().shape) > 0 && pair.reference_valid_rows == nullptr;
  if (both.size == 0) return;
  if (!exact && !holds_integers(both)) return observe_floats(pair, both, count_read, seen);
  seen.is = observation::kind::discrete;
  seen.differing = find_differences(both);
  if (seen.differing.count > 0) seen.measured = measure(both);
  seen.holds_codes = !exact && info(pair.run_type).bits <= 8 && pair.run_type != dtype::boolean;
}

/// Who is told of the reading: of the elements as they pass, and of the values once it is done with them.
struct reading_watchers {
  element_counter count_read;
  std::function<void(const pair_values&)> finish;
};

observation observe_watched(const tensor_pair& pair, bool exact, const exclusion& excluded,
                            const reading_watchers& watchers) {
  observation seen{.structure = misfit_of(pair), .format = stored_precision(pair.run_type), .guessed = pair.guessed};
  if (is_summarised(pair)) {
    if (!pair.fault) observe_summaries(pair, exact, seen);
    return seen;
  }
  if (!pair.read) return seen;
  const pair_values values = read_valid(pair);
  observe_values(pair, operands(values.reference.view, values.run.view, excluded), exact, watchers.count_read, seen);
  if (watchers.finish) watchers.finish(values);
  return seen;
}

}  // namespace

std::string attribute(const tensor_pair& pair, const std::string& key) {
  for (const auto* attributes : {&pair.run().attributes, &pair.reference().attributes}) {
    if (const auto found = attributes->find(key); found != attributes->end()) return found->second;
  }
  return {};
}

pair_values read_valid(const tensor_pair& pair) {
  pair_values values = pair.read();
  drop_padding(pair, pair.run_valid_rows, pair.run().shape, values);
  drop_padding(pair, pair.reference_valid_rows, pair.reference().shape, values);
  return values;
}

observation observe(const tensor_pair& pair, bool exact, const exclusion& excluded) {
  return observe_watched(pair, exact, excluded, {});
}

std::vector<observation> observe_all(const std::vector<tensor_pair>& pairs, bool exact, const char* stage,
                                     const progress_callback& progress) {
  std::vector<observation> seen(pairs.size());
  std::vector<std::int64_t> positions(pairs.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::int64_t total = 0;
  for (const tensor_pair& pair : pairs) total += element_count(pair.shape);
  std::atomic<std::int64_t> done = 0;
  for_each_batch(pairs, positions, [&](std::span<const std::int64_t> batch) {
    std::atomic<std::int64_t> left = 0;
    finished_pages of_reference, of_run;
    const element_counter count_read = [&](std::int64_t elements) {
      left -= elements;
      if (progress) progress(stage, done += elements, total);
    };
    const auto finish = [&](const pair_values& values) {
      if (total < least_released_run && batch.size() == 1) return;
      of_reference.add(values.reference);
      of_run.add(values.run);
    };
    const reading_watchers watchers{count_read, finish};
    for (const std::int64_t at : batch) {
      left += element_count(pairs[at].shape);
      seen[at] = observe_watched(pairs[at], exact, {}, watchers);
    }
    count_read(left);
  });
  return seen;
}

}  // namespace kernelscope::diagnose
