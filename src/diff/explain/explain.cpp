#include <cstring>
#include <memory>

#include "backend/host_pieces.hpp"
#include "backend/placement.hpp"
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
  const differences found = find_differences(pair.values);
  const bool are_few = found.count * 8 <= pair.size || found.count == 1;
  explanation how{are_few ? "sparse" : "diffuse", {}, {}, {{"count", found.count}}};
  say(how, "The values differ in {} of {}.", found.count, counted(pair.size, "element"));
  if (found.count == 0) return how;
  say(how, "The first is {}.", element_text(pair, found.first));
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

loaded_tensor on_host(const tensor_view& tensor, stream on) {
  const tensor_view ready = ready_to_read("explain", tensor, on);
  if (!ready.device().is_gpu()) return {ready, nullptr};
  constexpr std::int64_t part = 1 << 20;
  const int bits = info(ready.type()).bits;
  const auto bytes = std::make_shared<std::vector<unsigned char>>(ready.size_bytes());
  host_pieces pieces(ready, part, on);
  for (std::int64_t first = 0; first < ready.size(); first += part) {
    const tensor_view piece = pieces.from(first);
    std::memcpy(bytes->data() + first * bits / 8, piece.data(), piece.size_bytes());
  }
  tensor_view copy = tensor_view(bytes->data(), ready.type(), ready.shape()).on(device::host());
  for (int axis = 0; axis < ready.rank(); ++axis) {
    if (!ready.axis_name(axis).empty()) copy = copy.named(axis, ready.axis_name(axis));
  }
  return {copy, bytes};
}

explanation explain(const failed_pair& pair) {
  if (pair.error() == 0 && pair.nonfinite_errors == 0) return describe_slight(pair);
  explanation how = find_pattern(pair);
  for (const auto clue : clues) clue(pair, how);
  if (pair.nonfinite_errors > 0) return how;
  if (!how.evidence.contains("first")) add_first(how, pair, {});
  const std::int64_t worst = pair.worst.front().flat;
  add_position(how, "worst", pair, worst);
  if (how.evidence["worst"] != how.evidence["first"] && (how.pattern == "diffuse" || how.pattern == "region"))
    say(how, "The worst is {}.", element_text(pair, worst));
  return how;
}

}  // namespace kernelscope::diagnose

namespace kernelscope {

explanation explain(const tensor_view& reference, const tensor_view& run, stream on) {
  const std::string ours = to_string(reference.shape()), theirs = to_string(run.shape());
  if (ours != theirs) return {"mismatch", {formatted("The reference is {} and the run is {}.", ours, theirs)}};
  if (reference.size() == 0) fail("explain", "the tensors of shape {} have no elements", ours);
  const loaded_tensor x = diagnose::on_host(reference, on), y = diagnose::on_host(run, on);
  return diagnose::explain(diagnose::failed_pair(x.view, y.view, {}));
}

}  // namespace kernelscope
