#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

void note_choices(const failed_pair& pair, explanation& how) {
  // Rows of indices, such as a token's experts, are short. Narrow integers are codes.
  constexpr std::int64_t most_choices = 64;
  const dtype type = pair.run.type();
  if (is_floating(type) || (how.pattern != "diffuse" && how.pattern != "region")) return;
  const bool in_rows = pair.width <= most_choices && pair.width < pair.size && info(type).bits > 8;
  using counts = std::tuple<std::int64_t, std::int64_t, std::int64_t>;
  const auto count_rows = [&](counts& into, const strip& elements) {
    std::get<0>(into) += std::ranges::count_if(elements, [](const element& each) { return each.error != 0; });
    for (auto first = elements.begin(); in_rows && elements.end() - first >= pair.width; first += pair.width) {
      const std::ranges::subrange row(first, first + pair.width);
      if (std::ranges::equal(row, row, {}, &element::x, &element::y)) continue;
      ++std::get<1>(into);
      std::get<2>(into) += one_if(std::ranges::is_permutation(row, row, {}, &element::x, &element::y));
    }
  };
  const auto [differing, rows, reordered] = sweep(pair, {}, counts{}, 1, count_rows);
  say(how, "The integers differ in {} of {}.", differing, counted(pair.size, "element"));
  how.evidence["count"] = differing;
  if (!in_rows) return;
  say(how, "Of {} rows, {} hold other values, and {} the same ones in another order.", pair.size / pair.width,
      rows - reordered, reordered);
  how.evidence.insert({{"changed_rows", rows - reordered}, {"reordered_rows", reordered}});
}

}  // namespace kernelscope::diagnose::patterns
