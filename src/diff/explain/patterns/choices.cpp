#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

void note_choices(const failed_pair& pair, explanation& how) {
  // Rows of indices, such as a token's experts, are short. Narrow integers are codes.
  constexpr std::int64_t most_choices = sweep::choice_term::widest;
  const dtype type = pair.run_type();
  if (is_floating(type) || (how.pattern != "diffuse" && how.pattern != "region")) return;
  const bool in_rows = pair.width <= most_choices && pair.width < pair.size && info(type).bits > 8;
  const sweep::choice_term term{in_rows ? static_cast<int>(pair.width) : 0};
  // A row of choices that starts in a right row of the sweep may end in a wrong one.
  const bool can_skip_right_rows = !in_rows || pair.scale.pair().columns % pair.width == 0;
  const auto [counts, none] = pair.sweeper->total(term, {.above = can_skip_right_rows ? 0.0F : -1.0F});
  const auto differing = static_cast<std::int64_t>(counts[0]), rows = static_cast<std::int64_t>(counts[1]);
  const auto reordered = static_cast<std::int64_t>(counts[2]);
  say(how, "The integers differ in {} of {}.", differing, counted(pair.size, "element"));
  how.evidence["count"] = differing;
  if (!in_rows) return;
  say(how, "Of {} rows, {} hold other values, and {} the same ones in another order.", pair.size / pair.width,
      rows - reordered, reordered);
  how.evidence.insert({{"changed_rows", rows - reordered}, {"reordered_rows", reordered}});
}

}  // namespace kernelscope::diagnose::patterns
