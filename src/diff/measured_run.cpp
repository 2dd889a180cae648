#include "diff/measured_run.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/verdict/limits.hpp"
#include "io/json.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose {
namespace {

std::string some_names(const tensor_set& set) {
  constexpr std::size_t most = 3;
  std::string names = counted(std::ssize(set.tensors), "tensor");
  for (std::size_t i = 0; i < std::min(set.tensors.size(), most); ++i) {
    names += formatted("{} {} {}", i == 0 ? ":" : ",", printable(set.tensors[i].name), to_string(set.tensors[i].shape));
  }
  if (set.tensors.size() > most) names += ", ...";
  for (const std::string& warning : set.warnings) names += "; " + warning;
  return names;
}

pairing pair_or_refuse(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  pairing paired = pair_tensors(reference, run, {options.map, options.exact, options.progress});
  if (paired.pairs.empty()) {
    fail("diff", "no tensors pair up between {} ({}) and {} ({})", printable(reference.path), some_names(reference),
         printable(run.path), some_names(run));
  }
  return paired;
}

/// What a trace says went into a tensor: its `precision`, or else the coarsest format among its `weights`.
std::optional<precision> traced_precision(const tensor_pair& pair, allowance& grounds) {
  if (const std::string text = attribute(pair, io::trace_key::precision); !text.empty()) return parse_precision(text);
  const std::string weights = attribute(pair, io::trace_key::weights);
  if (weights.empty()) return std::nullopt;
  grounds = allowance::weights_dtype;
  std::optional<precision> coarsest;
  for (const std::string& item : weights.starts_with('[') ? io::parse_json_strings(weights) : std::vector{weights}) {
    const std::optional<precision> format = weights_precision(item);
    if (format && (!coarsest || format->noise > coarsest->noise)) coarsest = format;
  }
  return coarsest;
}

void expect_noise(std::size_t index, declared_precisions& declared, measured_run& result) {
  const tensor_pair& pair = result.paired.pairs[index];
  const observation& seen = result.seen[index];
  allowance grounds = allowance::declared_precision;
  std::optional<precision> known = declared.find(pair.run_name, pair.reference_name);
  try {
    if (!known) known = traced_precision(pair, grounds);
  } catch (const error& problem) {
    result.notes.push_back({"precision", pair.run_name, formatted("Ignored in the trace: {}.", problem.what())});
  }

  // Storing a result rounds it, whatever went into it. But bits that are unused against a declaration are a fault.
  expected_noise noise{.bias = 2 * seen.format.noise, .declared = known && grounds == allowance::declared_precision};
  // Sides that have agreed to the bit in one narrow dtype round their constants alike too.
  const bool rounds_alike = pair.reference_type == pair.run_type && info(pair.run_type).bits < 32;
  if (rounds_alike && index > 0 && result.seen[index - 1].measured.levels[typical_row] == 0) noise.bias = 0;
  precision format = noise.declared ? inferred_precision(pair.reference_type, pair.run_type, {}) : seen.format;
  const auto widen = [&](const std::optional<precision>& other, allowance why) {
    if (!other || other->noise < format.noise) return;
    noise.grounds.add(why, other->noise > format.noise);
    format = *other;
  };
  if (!result.graph.exact) widen(known, grounds);
  if (!noise.declared) widen(seen.grid, allowance::narrow_grid);
  noise.rounding = format.noise * std::sqrt(pair.summed_ranks);
  noise.grounds.add(allowance::partial_sums, pair.summed_ranks > 1);
  result.noise.push_back(noise);
  result.precision_names.push_back(format.name);
}

void apply_baseline(const tensor_set& reference, const diff_options& options, measured_run& result) {
  const tensor_set good = load(options.baseline, options.load);
  result.warnings = good.warnings;
  const std::vector<tensor_pair> good_pairs = pair_or_refuse(reference, good, options).pairs;
  const std::vector<observation> good_seen = observe_all(good_pairs, false, "baseline", options.progress);
  // Decode steps share one name in the reference, and are told apart by their order.
  std::map<std::string, std::vector<const observation*>> by_name;
  for (std::size_t i = good_seen.size(); i-- > 0;) by_name[good_pairs[i].reference_name].push_back(&good_seen[i]);

  std::int64_t lacking = 0;
  for (std::size_t i = 0; i < result.seen.size(); ++i) {
    std::vector<const observation*>& left = by_name[result.paired.pairs[i].reference_name];
    const observation* same = left.empty() ? nullptr : left.back();
    if (same != nullptr) left.pop_back();
    if (result.seen[i].is != observation::kind::floats) continue;
    if (same == nullptr || same->is != observation::kind::floats || same->measured.levels[typical_row] > gross_error) {
      ++lacking;
      continue;
    }
    result.noise[i].measured = same->measured.levels;
    result.noise[i].grounds.add(allowance::baseline);
  }
  if (lacking == 0) return;
  result.notes.push_back(
      {"precision", "",
       formatted("The baseline lacks, or is itself far from the reference in, {}: judged without it.",
                 counted(lacking, "tensor"))});
}

}  // namespace

measured_run measure_run(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  if (options.exact && (!options.baseline.empty() || !options.precision.empty())) {
    fail("diff", "an exact comparison takes neither a baseline nor a precision");
  }
  declared_precisions declared(options.precision);
  measured_run result{.paired = pair_or_refuse(reference, run, options), .graph = {.exact = options.exact}};
  const std::vector<tensor_pair>& pairs = result.paired.pairs;
  result.seen = observe_all(pairs, options.exact, "comparing", options.progress);
  if (!options.exact) result.excused = look_closer(pairs, result.seen);

  for (std::size_t i = 0; i < pairs.size(); ++i) {
    result.graph.roles.push_back(pairs[i].role);
    expect_noise(i, declared, result);
  }
  for (const std::string& glob : declared.unused()) {
    result.notes.push_back({"precision", "", formatted("The precision for \"{}\" matches no tensor.", glob)});
  }
  if (!options.baseline.empty()) apply_baseline(reference, options, result);
  return result;
}

}  // namespace kernelscope::diagnose
