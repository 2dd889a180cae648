#include "backend/cpu/parallel.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/differences.hpp"

namespace kernelscope::diagnose {
namespace {

/// Those that claim the most come first: a tensor of zeros is also scaled by zero, and wrong in a region.
constexpr patterns::test* pattern_tests[] = {
    patterns::poisoned, patterns::nonfinite,      patterns::flushed, patterns::unwritten,
    patterns::clamped,  patterns::axes_reordered, patterns::shifted, patterns::slices_permuted,
    patterns::sparse,   patterns::truncated,      patterns::fitted,  patterns::region,
};

/// A later clue is more specific, and may replace the guesses of an earlier one.
constexpr patterns::clue* clues[] = {
    patterns::note_choices, patterns::note_dependence,       patterns::note_rotation,
    patterns::note_copy,    patterns::note_reinterpretation, patterns::note_underflow,
};

/// For differences that are lost in a double, or between two spellings of a mask.
explanation describe_slight(const failed_pair& pair) {
  const loaded_tensor x = on_host(pair.reference.view, pair.on), y = on_host(pair.run.view, pair.on);
  const differences found = find_differences(operands(x.view, y.view, pair.scale.excluded()));
  const bool are_few = found.count * 8 <= pair.size || found.count == 1;
  explanation how{are_few ? "sparse" : "diffuse", {}, {}, {{"count", found.count}}};
  say(how, "The values differ in {} of {}.", found.count, counted(pair.size, "element"));
  if (found.count == 0) return how;
  say(how, "The first is {}.", element_text(pair, pair.at(found.first)));
  add_position(how, "first", pair, found.first);
  return how;
}

explanation find_pattern(const failed_pair& pair) {
  for (const auto test : pattern_tests) {
    if (std::optional<explanation> how = test(pair)) return *how;
  }
  return patterns::diffuse(pair);
}

}  // namespace

explanation explain(const failed_pair& pair) {
  if (pair.error() == 0 && !pair.has_broken()) return describe_slight(pair);
  explanation how = find_pattern(pair);
  for (const auto clue : clues) clue(pair, how);
  if (pair.has_broken()) return how;
  if (!how.evidence.contains("first")) add_first(how, pair, {});
  const std::int64_t worst = pair.worst.front().flat;
  add_position(how, "worst", pair, worst);
  if (how.evidence["worst"] != how.evidence["first"] && (how.pattern == "diffuse" || how.pattern == "region"))
    say(how, "The worst is {}.", element_text(pair, pair.worst.front()));
  return how;
}

}  // namespace kernelscope::diagnose

namespace kernelscope {

explanation explain(const tensor_view& reference, const tensor_view& run, stream on) {
  const std::string ours = to_string(reference.shape()), theirs = to_string(run.shape());
  if (ours != theirs) return {"mismatch", {formatted("The reference is {} and the run is {}.", ours, theirs)}};
  if (reference.size() == 0) fail("explain", "the tensors of shape {} have no elements", ours);
  const cpu::thread_team team;
  return diagnose::explain(diagnose::failed_pair(reference, run, {.on = on}));
}

}  // namespace kernelscope
