#include "diff/align/tokens/token_wording.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::size_t most_stretches = 4;

}  // namespace

std::string positions_text(const token_table& side, const indices& tokens) {
  std::string text = tokens.size() == 1 ? "position" : "positions";
  std::size_t stretches = 0;
  for (std::size_t next = 0; next < tokens.size(); ++stretches) {
    if (stretches == most_stretches) return text + ", ...";
    const token& first = side.tokens[tokens[next]];
    std::int64_t end = first.position;
    const auto follows = [&](const token& one) { return one.sequence == first.sequence && one.position == end; };
    for (; next < tokens.size() && follows(side.tokens[tokens[next]]); ++next) ++end;
    text += formatted("{} {}", stretches > 0 ? "," : "", first.position);
    if (end > first.position + 1) text += formatted("..{}", end - 1);
    if (side.sequence_count > 1) text += formatted(" of sequence {}", first.sequence);
  }
  return text;
}

std::string difference_text(const token_table& reference, const token_table& run, const shared_tokens& shared,
                            const different_tokens& first) {
  std::string text = formatted("the two sides were fed different tokens: at {} the reference has {} and the run {}",
                               positions_text(run, {first.run}), reference.tokens[first.reference].id.value_or(0),
                               run.tokens[first.run].id.value_or(0));
  if (first.reference_has_more != first.run_has_more)
    text += formatted(", where the {}'s is an extra token", first.run_has_more ? "run" : "reference");
  if (shared.differences.size() == 1) return text;
  return formatted("{}, and they differ in {}", text, counted(std::ssize(shared.differences) - 1, "more sequence"));
}

}  // namespace kernelscope::diagnose::match
