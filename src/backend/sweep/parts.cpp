#include "backend/sweep/parts.hpp"

#include <algorithm>

#include "backend/sweep/selector.hpp"

namespace kernelscope::sweep {

bool box::holds(std::int64_t flat) const {
  const auto is_chosen = [&](const side& each) { return each.chosen[each.cut.slice_of(flat)]; };
  return flat >= first && flat < end && std::ranges::all_of(sides, is_chosen);
}

void box::set(side limit) {
  std::erase_if(sides, [&](const side& each) { return each.cut.axis == limit.cut.axis; });
  if (std::ranges::find(limit.chosen, false) == limit.chosen.end()) return;
  const auto finer = std::ranges::find_if(sides, [&](const side& each) { return each.cut.inner < limit.cut.inner; });
  sides.insert(finer, std::move(limit));
}

host_selector::host_selector(const selection& wanted, std::int64_t columns)
    : rule_{.in_parts = wanted.in_parts, .above = wanted.above}, flags_(columns, selector::within | selector::parts) {
  add(wanted.within, columns);
  for (const box& part : wanted.parts) add(part, columns);
  rule_.flags = flags_.data();
}

void host_selector::add(const box& part, std::int64_t columns) {
  const int index = rule_.box_count++;
  const auto bit = static_cast<selector::state>(1 << index);
  rule_.first[index] = part.first;
  rule_.end[index] = part.end;
  for (const auto& [cut, chosen] : part.sides) {
    if (!cut.follows_from(slicing::into_columns(columns))) {
      rule_.sides[rule_.side_count++] = {cut.length, cut.inner, std::ssize(flags_), bit};
      flags_.insert(flags_.end(), chosen.begin(), chosen.end());
      continue;
    }
    rule_.narrow_boxes |= bit;
    for (std::int64_t column = 0; column < columns; ++column) {
      if (!chosen[cut.slice_of(column)]) flags_[column] &= ~bit;
    }
  }
}

}  // namespace kernelscope::sweep
