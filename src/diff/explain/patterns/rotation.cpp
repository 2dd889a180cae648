#include "backend/copied_runs.hpp"
#include "backend/cpu/decode.hpp"
#include "diff/explain/patterns/patterns.hpp"

// A rotary embedding turns pairs of elements, and so keeps their lengths. Which lengths two tensors share shows which
// pairs were turned between them.

namespace kernelscope::diagnose::patterns {
namespace {

/// Fewer groups than `least_groups` may keep their lengths by chance. A group counts by its share of the error.
constexpr std::int64_t sampled_elements = 16384, least_groups = 16, shortest_head = 8, longest_head = 256;

/// A slight turn is not far above the noise, but nor can it be taken for unrelated values.
bool is_slight(const failed_pair& pair) { return std::abs(pair.worst.front().error) < 0.4; }

enum grouping { half_split, interleaved, whole_head };
constexpr const char* names[] = {"half-split", "interleaved"};

/// Some heads, at the same places in any tensor of the pair's size.
class sampled_heads {
 public:
  sampled_heads(const failed_pair& pair, std::int64_t head)
      : head_(head), starts_(scattered(pair.size / head, sampled_elements / head)), on_(pair.on) {
    for (std::int64_t& start : starts_) start *= head;
    for (const element& first : pair.at(starts_)) weights_.push_back(pair.prescale() * first.inverse_scale);
  }

  /// One head after another, each over the scale of its row.
  std::vector<double> of(const tensor_view& tensor) const {
    const copied_runs copy(tensor, starts_, head_, on_);
    std::vector<double> values(starts_.size() * head_);
    cpu::decode(collapse(copy.view()), 0, std::ssize(values), values.data());
    for (std::int64_t head = 0; head < std::ssize(starts_); ++head) {
      for (std::int64_t i = head * head_; i < (head + 1) * head_; ++i) values[i] *= weights_[head];
    }
    return values;
  }

 private:
  std::int64_t head_;
  indices starts_;
  std::vector<double> weights_;
  stream on_;
};

/// Whether the groups' lengths differ far less than their elements do. The ratio is near 0.7 for added noise, and near
/// 0.45 for unrelated values.
bool keeps(const failed_pair& pair, const std::vector<double>& a, const std::vector<double>& b, std::int64_t head,
           grouping groups) {
  const std::int64_t members = groups == whole_head ? head : 2;
  double lengths = 0, elements = 0, concentration = 0;
  for (std::int64_t start = 0; start < std::ssize(a); start += head) {
    for (std::int64_t group = 0; group < head / members; ++group) {
      double a_squares = 0, b_squares = 0, distance = 0;
      for (std::int64_t member = 0; member < members; ++member) {
        const std::int64_t i = groups == half_split ? group + member * head / 2 : group * members + member;
        const double x = a[start + i], y = b[start + i];
        a_squares += x * x;
        b_squares += y * y;
        distance += squared(x - y);
      }
      elements += distance;
      concentration += squared(distance);
      lengths += squared(std::sqrt(a_squares) - std::sqrt(b_squares)) * static_cast<double>(members) / 2;
    }
  }
  if (squared(elements) < least_groups * concentration) return false;
  return lengths < squared(is_slight(pair) && groups != whole_head ? 0.4 : 0.2) * elements;
}

void add_rotation(const failed_pair& pair, std::int64_t head, const char* kind, const char* cause, explanation& how) {
  // Slow frequencies and early positions hardly turn, which makes no region. Whole heads or rows that are spared do.
  const bool some_heads = how.evidence.contains("heads") && std::get<std::int64_t>(how.evidence["head"]) % head == 0;
  const bool some_rows = how.evidence.contains("onset") && !is_slight(pair);
  if (how.pattern == "region" && !some_heads && !some_rows) how = diffuse(pair);
  how.evidence.insert({{"rotation", kind}, {"head", head}});
  if (how.pattern == "diffuse") how.guesses = {formatted("A rotary embedding {}.", cause)};
}

/// The tensor that was rotated tells which side follows which convention.
void compare_with_input(const failed_pair& pair, std::int64_t head, explanation& how) {
  constexpr std::size_t inputs_tried = 4;
  const sampled_heads heads(pair, head);
  const std::vector<double> x = heads.of(pair.reference.view), y = heads.of(pair.run.view);
  for (std::size_t i = 0; i < std::min(pair.earlier.size(), inputs_tried); ++i) {
    const std::vector<double> input = heads.of(pair.earlier[i].read().view);
    for (const auto& [theirs, ours] : {std::pair{half_split, interleaved}, std::pair{interleaved, half_split}}) {
      if (!keeps(pair, input, x, head, theirs) || !keeps(pair, input, y, head, ours)) continue;
      add_rotation(pair, head, names[ours], "follows the other convention: change it, or permute Q and K", how);
      return say(how, "In a sample, the reference turns {} pairs of {}, and the run {} ones, in heads of {}.",
                 names[theirs], pair.earlier[i].name, names[ours], head);
    }
  }
  // A norm keeps the length of a whole row, whatever goes into it.
  if (head == pair.width && pair.cuts.size() <= 2) return;
  how.evidence.emplace("head", head);
  say(how, "In a sample, each group of {} columns has the right length, but not its pairs.", head);
  how.guesses = {"A rotary embedding may turn interleaved pairs on one side and half-split pairs on the other."};
}

}  // namespace

void note_rotation(const failed_pair& pair, explanation& how) {
  if ((how.pattern != "diffuse" && how.pattern != "region") || !is_floating(pair.run_type())) return;
  for (std::int64_t head = shortest_head; head <= longest_head; head += shortest_head) {
    if (pair.width % head != 0) continue;
    const sampled_heads heads(pair, head);
    const std::vector<double> x = heads.of(pair.reference.view), y = heads.of(pair.run.view);
    const bool halves = keeps(pair, x, y, head, half_split), neighbours = keeps(pair, x, y, head, interleaved);
    // An error in the smallest values alone keeps the length of any group.
    if ((halves && neighbours) || how.evidence.contains("flushed_count")) return;
    if (halves || neighbours) {
      add_rotation(pair, head, "angle", "has the wrong positions, or frequencies of the wrong base, sign or dtype",
                   how);
      if (neighbours && !how.evidence.contains("heads")) how.evidence.erase("head");
      return say(how, "In a sample, the run keeps the length of the reference's {}, as a rotation does.",
                 halves ? formatted("half-split pairs in heads of {}", head) : "interleaved pairs");
    }
    if (keeps(pair, x, y, head, whole_head)) return compare_with_input(pair, head, how);
  }
}

}  // namespace kernelscope::diagnose::patterns
