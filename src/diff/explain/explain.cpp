#include "diff/explain/explain.hpp"

#include <cstring>
#include <memory>

#include "backend/host_pieces.hpp"
#include "backend/placement.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"
#include "diff/measure/differences.hpp"

namespace kernelscope::diagnose {
namespace {

/// Those that claim the most come first: a tensor of zeros is also scaled by zero, and wrong in a region.
constexpr std::optional<explanation> (*pattern_tests[])(const decoded_pair&) = {
    patterns::poisoned,        patterns::nonfinite,  patterns::unwritten,       patterns::clamped,
    patterns::scaled,          patterns::transposed, patterns::shifted,         patterns::axes_permuted,
    patterns::slices_permuted, patterns::sparse,     patterns::scaled_in_parts, patterns::offset,
    patterns::region,
};

constexpr void (*clues[])(const decoded_pair&, explanation&) = {
    patterns::note_copy,
    patterns::note_reinterpretation,
    patterns::note_rotation,
    patterns::note_underflow,
};

void add_extremes(const decoded_pair& pair, explanation& how) {
  std::int64_t worst = 0;
  for (std::int64_t i = 1; i < pair.size; ++i) {
    if (std::abs(pair.error_at(i)) > std::abs(pair.error_at(worst))) worst = i;
  }
  const double wrong = std::min(8 * pair.noise, 0.99 * std::abs(pair.error_at(worst)));
  // Outside the pattern's own box, a large error is noise or inherited.
  const auto bound = [&](const char* key, const dims& otherwise) {
    return how.evidence.contains(key) ? dims(std::get<std::vector<std::int64_t>>(how.evidence.at(key))) : otherwise;
  };
  const dims begin = bound("begin", pair.origin), end = bound("end", pair.whole.shape);
  const auto is_bad = [&](std::int64_t i) {
    if (std::abs(pair.error_at(i)) <= wrong) return false;
    const dims index = pair.index_of(i);
    for (int axis = 0; axis < index.size(); ++axis) {
      if (index[axis] < begin[axis] || index[axis] >= end[axis]) return false;
    }
    return true;
  };
  std::int64_t first = 0;
  while (first < worst && !is_bad(first)) ++first;
  add_position(how, "worst", pair, worst);
  if (how.evidence.contains("first")) return;
  add_position(how, "first", pair, first);
  how.measured.push_back(formatted("The first bad element is {}.", element_text(pair, first)));
  if (worst != first && (how.pattern == "diffuse" || how.pattern == "region"))
    how.measured.push_back(formatted("The worst is {}.", element_text(pair, worst)));
}

/// For differences that are lost in the floats that a decoded pair holds, or that a verdict would let pass.
explanation describe_slight(const decoded_pair& pair) {
  const differences found = find_differences(pair.part());
  explanation how{found.count * 8 <= pair.size || found.count == 1 ? "sparse" : "diffuse"};
  how.evidence["count"] = found.count;
  how.measured.push_back(formatted("The values differ in {} of {}.", found.count, counted(pair.size, "element")));
  if (found.count == 0) return how;
  how.measured.push_back(formatted("The first is {}.", element_text(pair, found.first)));
  add_position(how, "first", pair, found.first);
  return how;
}

explanation find_pattern(const decoded_pair& pair) {
  if (pair.error == 0 && pair.nonfinite_errors == 0) return describe_slight(pair);
  for (const auto test : pattern_tests) {
    if (std::optional<explanation> how = test(pair)) return *how;
  }
  return patterns::diffuse(pair);
}

/// The view itself if it is on the host.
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

}  // namespace

explanation explain(const decoded_pair& pair) {
  explanation how = find_pattern(pair);
  for (const auto clue : clues) clue(pair, how);
  if (pair.error > 0 && pair.nonfinite_errors == 0) add_extremes(pair, how);
  if (pair.is_cropped()) {
    how.measured.push_back(formatted("The tensor is large, so this describes its worst part: {} from {}.",
                                     to_string(pair.shape), to_string(pair.origin)));
  }
  return how;
}

}  // namespace kernelscope::diagnose

namespace kernelscope {

explanation explain(const tensor_view& reference, const tensor_view& run, stream on) {
  if (reference.shape() != run.shape()) {
    return {
        "mismatch",
        {formatted("The reference is {} and the run is {}.", to_string(reference.shape()), to_string(run.shape()))}};
  }
  if (reference.size() == 0) fail("explain", "the tensors of shape {} have no elements", to_string(run.shape()));
  const loaded_tensor x = diagnose::on_host(reference, on), y = diagnose::on_host(run, on);
  return diagnose::explain(diagnose::decoded_pair(x.view, y.view, {}));
}

}  // namespace kernelscope
