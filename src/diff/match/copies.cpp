#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A hash only picks the tensors to compare in full, so a few elements do.
constexpr std::int64_t hashed_elements = 8;
/// Sparse tensors share hashes. Trying only the latest few keeps the time linear.
constexpr std::size_t most_tries = 4;

std::uint64_t hash_of(const entry& tensor, open_tensors& files) {
  const lazy_tensor values(tensor.first());
  auto hash = static_cast<std::uint64_t>(values.size());
  for (std::int64_t index = 0; index < std::min(hashed_elements, values.size()); ++index) {
    hash = std::rotl(hash, 7) ^ std::bit_cast<std::uint64_t>(values.at(sample_position(index, values.size()), files));
  }
  return hash;
}

/// Constants are equal by chance. A tensor that repeats its own role is another pass, or a stale buffer.
bool is_copy(const entry& original, const entry& tensor, open_tensors& files) {
  if (original.role == tensor.role || original.step != tensor.step) return false;
  return std::ranges::equal(original.copies, tensor.copies, [&](const stored_tensor* a, const stored_tensor* b) {
    const lazy_tensor first(*a), second(*b);
    if (first.size() != second.size() || a->rank != b->rank) return false;
    const sampled_distance match = measure(first, second, files);
    return match.telling && match.distance == 0 &&
           compare_exactly(first.read(), second.reshaped(first.shape()).read()).mismatch_count == 0;
  });
}

}  // namespace

void mark_copies(matching& state) {
  for (const std::size_t which : {reference_side, run_side}) {
    std::unordered_set<std::int64_t> free_sizes;
    for (std::size_t index = 0; index < state.size(which); ++index) {
      if (state.is_free(which, index)) free_sizes.insert(state.at(which, index).size());
    }
    std::unordered_map<std::uint64_t, indices> originals(free_sizes.empty() ? 0 : state.size(which));
    for (std::size_t index = 0; index < state.size(which); ++index) {
      const entry& tensor = state.at(which, index);
      if (!tensor.has_values() || state.is_ignored(which, index) || !free_sizes.contains(tensor.size())) continue;
      state.report_progress("sampling", index, state.size(which));
      indices& alike = originals[hash_of(tensor, state.values().files())];
      const auto tried = around(alike, index, most_tries);
      const auto found = std::ranges::find_if(
          tried, [&](std::size_t other) { return is_copy(state.at(which, other), tensor, state.values().files()); });
      if (found != tried.end()) state.mark_as_copy(which, index, *found);
      if (state.original(which, index) == index) alike.push_back(index);
    }
  }
}

}  // namespace kernelscope::diagnose::match
