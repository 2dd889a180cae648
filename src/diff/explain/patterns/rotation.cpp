#include "backend/cpu/decode.hpp"
#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"

// A rotary embedding turns pairs of elements, and so keeps their lengths. Which lengths two tensors share shows which
// pairs were turned between them.

namespace kernelscope::diagnose::patterns {
namespace {

constexpr std::int64_t sampled_heads = 256;
constexpr std::size_t inputs_tried = 4;

enum class grouping { half_split, interleaved, whole_head };

/// How far the groups' lengths differ, as a share of how far their elements do. Near 0.7 for unrelated errors.
double length_change(const decoded_pair& pair, const std::vector<float>& a, const std::vector<float>& b,
                     std::int64_t head, grouping groups) {
  const std::int64_t members = groups == grouping::whole_head ? head : 2;
  double lengths = 0, elements = 0;
  for (const std::int64_t sample : scattered(pair.size / head, sampled_heads)) {
    const double weight = pair.weight[sample * head];
    for (std::int64_t group = 0; group < head / members; ++group) {
      double a_squares = 0, b_squares = 0;
      for (std::int64_t member = 0; member < members; ++member) {
        const std::int64_t i =
            sample * head + (groups == grouping::half_split ? group + member * head / 2 : group * members + member);
        a_squares += std::pow(a[i] * weight, 2);
        b_squares += std::pow(b[i] * weight, 2);
        elements += std::pow((a[i] - b[i]) * weight, 2);
      }
      lengths += std::pow(std::sqrt(a_squares) - std::sqrt(b_squares), 2) * static_cast<double>(members) / 2;
    }
  }
  return elements > 0 ? std::sqrt(lengths / elements) : 1;
}

bool keeps(const decoded_pair& pair, const std::vector<float>& a, const std::vector<float>& b, std::int64_t head,
           grouping groups) {
  return length_change(pair, a, b, head, groups) < 0.2;
}

const char* name_of(grouping groups) { return groups == grouping::half_split ? "half-split" : "interleaved"; }

/// The tensor that was rotated tells which side follows which convention.
bool compare_with_input(const decoded_pair& pair, std::int64_t head, explanation& how) {
  std::vector<float> input(pair.size);
  for (std::size_t i = 0; i < std::min(pair.context.earlier.size(), inputs_tried) && !pair.is_cropped(); ++i) {
    const earlier_tensor& earlier = pair.context.earlier[i];
    const loaded_tensor loaded = earlier.read();
    cpu::decode(collapse(loaded.view), 0, pair.size, input.data());
    for (const auto& [reference, run] : {std::pair{grouping::half_split, grouping::interleaved},
                                         std::pair{grouping::interleaved, grouping::half_split}}) {
      if (!keeps(pair, input, pair.x, head, reference) || !keeps(pair, input, pair.y, head, run)) continue;
      how.measured.push_back(
          formatted("Both are rotations of {} in heads of {}: the reference turns {} pairs, and the "
                    "run {} ones.",
                    earlier.name, head, name_of(reference), name_of(run)));
      how.guesses = {"The rotary embedding follows the other convention: change it, or permute the Q and K weights."};
      how.evidence.emplace("rotation", name_of(run));
      return true;
    }
  }
  return false;
}

}  // namespace

void note_rotation(const decoded_pair& pair, explanation& how) {
  if ((how.pattern != "diffuse" && how.pattern != "region") || pair.shape.empty() || pair.size < 256) return;
  for (std::int64_t head = 8; head <= 256; head += 8) {
    if (pair.shape[pair.shape.size() - 1] % head != 0) continue;
    for (const grouping groups : {grouping::half_split, grouping::interleaved}) {
      if (!keeps(pair, pair.x, pair.y, head, groups)) continue;
      how.measured.push_back(formatted("The run is the reference with its {} pairs turned{}.", name_of(groups),
                                       groups == grouping::half_split ? formatted(", in heads of {}", head) : ""));
      how.guesses = {"A rotary embedding has the wrong angle: check the position, the base and the sign of the sine."};
      how.evidence.emplace("rotation", "angle");
      return;
    }
    if (!keeps(pair, pair.x, pair.y, head, grouping::whole_head)) continue;
    how.evidence["head"] = head;
    if (compare_with_input(pair, head, how)) return;
    how.measured.push_back(formatted("Each group of {} columns has the right length, but its pairs do not.", head));
    how.guesses = {"A rotary embedding may turn interleaved pairs on one side and half-split pairs on the other."};
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
