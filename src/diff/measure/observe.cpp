#include "diff/measure/observe.hpp"

#include <atomic>

#include "backend/cpu/parallel.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/measure/summaries.hpp"
#include "diff/measure/value_kinds.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose {
namespace {

/// A tensor of this many elements is worth all the threads. Smaller ones get one each.
constexpr std::int64_t large_tensor = 1 << 25;

/// The declared count is of the stored tensor's first axis, which pairing may have moved past axes of length one.
void drop_padding(const tensor_pair& pair, const std::map<std::string, std::string>& attributes, const dims& stored,
                  pair_values& values) {
  const auto declared = attributes.find(io::trace_key::valid_rows);
  if (declared == attributes.end() || stored.empty()) return;
  const std::optional<std::int64_t> rows = whole_number(declared->second);
  if (!rows) fail("diff", "{} has \"{}\" for its valid rows", printable(pair.run_name), printable(declared->second));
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

void observe_floats(const tensor_pair& pair, const operands& both, observation& seen) {
  seen.is = observation::kind::floats;
  seen.measured = measure(both);
  const auto rounded_to = [](const layout& values, dtype stored) {
    return stored == dtype::f64 && holds_widened_f32(values) ? dtype::f32 : stored;
  };
  seen.format = inferred_precision(rounded_to(both.reference, pair.reference_type), rounded_to(both.run, pair.run_type),
                                   is_constant(both.reference) ? measurement{} : seen.measured);
  seen.underflows = underflows(seen.measured.magnitude, pair.run_type);
}

}  // namespace

std::string attribute(const tensor_pair& pair, const std::string& key) {
  for (const auto* attributes : {&pair.run_attributes, &pair.reference_attributes}) {
    if (const auto found = attributes->find(key); found != attributes->end()) return found->second;
  }
  return {};
}

pair_values read_valid(const tensor_pair& pair) {
  pair_values values = pair.read();
  drop_padding(pair, pair.run_attributes, pair.run_shape, values);
  drop_padding(pair, pair.reference_attributes, pair.reference_shape, values);
  return values;
}

observation observe(const tensor_pair& pair, bool exact, const exclusion& excluded) {
  observation seen{.structure = misfit_of(pair), .format = stored_precision(pair.run_type), .guessed = pair.guessed};
  if (is_summarised(pair)) {
    if (!pair.fault) observe_summaries(pair, exact, seen);
    return seen;
  }
  if (!pair.read) return seen;

  const pair_values values = read_valid(pair);
  const operands both(values.reference.view, values.run.view, excluded);
  seen.all_padding = both.size == 0 && element_count(pair.reference_shape) > 0 &&
                     !pair.reference_attributes.contains(io::trace_key::valid_rows);
  if (both.size == 0) return seen;
  if (!exact && !holds_integers(both)) {
    observe_floats(pair, both, seen);
    return seen;
  }
  seen.is = observation::kind::discrete;
  seen.differing = find_differences(both);
  if (seen.differing.count > 0) seen.measured = measure(both);
  seen.holds_codes = !exact && info(pair.run_type).bits <= 8 && pair.run_type != dtype::boolean;
  return seen;
}

std::vector<observation> observe_all(const std::vector<tensor_pair>& pairs, bool exact, const char* stage,
                                     const progress_callback& progress) {
  std::vector<observation> seen(pairs.size());
  std::vector<std::size_t> small, large;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    (element_count(pairs[i].shape) < large_tensor ? small : large).push_back(i);
    total += element_count(pairs[i].shape);
  }
  std::atomic<std::int64_t> done = 0;
  const auto observe_one = [&](std::size_t i) {
    seen[i] = observe(pairs[i], exact);
    if (progress) progress(stage, done += element_count(pairs[i].shape), total);
  };
  cpu::parallel_for(std::ssize(small), [&](std::int64_t i) { observe_one(small[i]); });
  for (const std::size_t i : large) observe_one(i);

  return seen;
}

}  // namespace kernelscope::diagnose
