#include "diff/measured_run.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/layout/pipeline_stages.hpp"
#include "diff/verdict/limits.hpp"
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
    std::string notes;
    for (const std::string& note : paired.notes) notes += "; " + note;
    fail("diff", "no tensors pair up between {} ({}) and {} ({}){}", printable(reference.path), some_names(reference),
         printable(run.path), some_names(run), notes);
  }
  return paired;
}

/// The weights and caches that went into a pair since its inputs. Their noises add up, and the coarsest gives the name.
std::optional<precision> weights_between(const measured_run& run, std::int64_t position) {
  const auto weights_in = [&](const lineage& side) { return side.weights_in(side.ancestry_of(position)); };
  const std::array sides = {weights_in(*run.reference_lineage), weights_in(*run.run_lineage)};
  std::optional<precision> coarsest;
  std::array<double, 2> total{};
  for (const std::size_t side : {0, 1}) {
    for (const std::string& item : sides[side]) {
      const std::optional<precision> format = weights_precision(item, std::ranges::count(sides[1 - side], item) > 0);
      if (!format) continue;
      total[side] = std::hypot(total[side], format->noise);
      if (!coarsest || format->noise > coarsest->noise) coarsest = format;
    }
  }
  // A long path through coarse weights must not excuse everything.
  constexpr double most_added_up = 2;
  if (coarsest) coarsest->noise = std::min(std::ranges::max(total), most_added_up * coarsest->noise);
  return coarsest;
}

/// Coarse weights would let any product pass for an activation, so they do not count.
std::vector<double> operand_noise(const measured_run& run) {
  std::vector<double> noise(run.seen.size());
  for (std::int64_t at = 0; at < std::ssize(run.graph.inputs); ++at) {
    const std::optional<precision> format = weights_between(run, at);
    if (format && format->noise < coarse_rounding) noise[at] = format->noise;
  }
  return noise;
}

/// What a trace says went into a tensor: its `precision`, or else the format of its weights.
std::optional<precision> traced_precision(const measured_run& run, std::int64_t position, allowance& grounds) {
  const std::string text = attribute(run.paired.pairs[position], io::trace_key::precision);
  if (!text.empty()) return parse_precision(text);
  grounds = allowance::weights_dtype;
  return weights_between(run, position);
}

void follow_edges(const tensor_set& reference, const tensor_set& run, measured_run& result) {
  const std::vector<tensor_pair>& pairs = result.paired.pairs;
  const lineage& of_reference = result.reference_lineage.emplace(reference, pairs, &tensor_pair::reference_stored);
  const lineage& of_run = result.run_lineage.emplace(run, pairs, &tensor_pair::run_stored);
  if (!of_reference.has_edges() && !of_run.has_edges()) return;
  std::map<std::pair<std::string_view, std::string_view>, std::int64_t> first_steps;
  for (std::int64_t at = 0; at < std::ssize(pairs); ++at) {
    result.graph.inputs.push_back(joint_inputs(of_reference.ancestry_of(at), of_run.ancestry_of(at)));
    const std::pair point(io::traced_name(pairs[at].reference_name), io::traced_name(pairs[at].run_name));
    const std::int64_t first = first_steps.try_emplace(point, at).first->second;
    const bool is_later_step =
        attribute(pairs[first], io::trace_key::step) != attribute(pairs[at], io::trace_key::step);
    result.graph.first_step.push_back(is_later_step ? first : at);
  }
}

void expect_noise(std::size_t index, declared_precisions& declared, measured_run& result) {
  const tensor_pair& pair = result.paired.pairs[index];
  const observation& seen = result.seen[index];
  allowance grounds = allowance::declared_precision;
  std::optional<precision> known = declared.find(pair.run_name, pair.reference_name);
  try {
    if (!known) known = traced_precision(result, static_cast<std::int64_t>(index), grounds);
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
  // A kernel rounds its input to suit the weights, and one massive channel then sets the gain of the whole row.
  if (noise.grounds.has(allowance::weights_dtype) && format.noise < coarse_rounding)
    noise.bias = std::max(noise.bias, format.noise);
  noise.rounding = format.noise * std::sqrt(pair.summed_ranks);
  noise.grounds.add(allowance::partial_sums, pair.summed_ranks > 1);
  result.noise.push_back(noise);
  result.precision_names.push_back(format.name);
}

void apply_baseline(const tensor_set& reference, const diff_options& options, measured_run& result) {
  tensor_set good = load(options.baseline, options.load);
  if (std::optional<tensor_set> staged = with_stage_ends_renamed(good)) good = std::move(*staged);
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

const lineage* lineage_of(const measured_run& run, std::int64_t position) {
  if (!run.run_lineage || !run.reference_lineage) return nullptr;
  const tensor_pair& pair = run.paired.pairs[position];
  for (const char* key : {io::trace_key::inputs, io::trace_key::op, io::trace_key::weights}) {
    if (pair.run().attributes.contains(key)) return &*run.run_lineage;
    if (pair.reference().attributes.contains(key)) return &*run.reference_lineage;
  }
  return nullptr;
}

measured_run measure_run(const tensor_set& reference, const tensor_set& run, const diff_options& options) {
  if (options.exact && (!options.baseline.empty() || !options.precision.empty())) {
    fail("diff", "an exact comparison takes neither a baseline nor a precision");
  }
  declared_precisions declared(options.precision);
  measured_run result{.paired = pair_or_refuse(reference, run, options), .graph = {.exact = options.exact}};
  const std::vector<tensor_pair>& pairs = result.paired.pairs;
  follow_edges(reference, run, result);
  result.seen = observe_all(pairs, options.exact, "comparing", options.progress);
  if (!options.exact) result.excused = look_closer(pairs, result.seen, operand_noise(result), options.progress);

  result.noise.reserve(pairs.size());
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
