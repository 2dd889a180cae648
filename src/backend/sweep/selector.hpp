#pragma once

#include "backend/sweep/element.hpp"
#include "backend/sweep/parts.hpp"

namespace kernelscope::sweep {

/// A selection, as loops and kernels test it: mostly once for a row and once for a column. Each of its boxes has a bit,
/// and the lowest is that of `within`.
struct selector {
  /// The boxes that some consecutive elements lie in, as far as their column does not decide. 0 if none is selected.
  using state = std::uint8_t;
  static constexpr state within = 1, parts = (2 << selection::most_parts) - 2, varies = 0x80;
  static constexpr int most_boxes = 1 + selection::most_parts, most_sides = most_boxes * (max_rank + 1);

  struct side {
    std::int64_t length, inner, first_flag;
    state box;
  };

  int box_count = 0, side_count = 0;
  std::int64_t first[most_boxes] = {}, end[most_boxes] = {};
  /// But for those that are the same in every row.
  side sides[most_sides] = {};
  /// The boxes that take each column, and then the sides' flags.
  const std::uint8_t* flags = nullptr;
  /// The boxes that lack some columns.
  state narrow_boxes = 0;
  bool in_parts = false;
  float above = -1;

  KS_HOST_DEVICE state state_of(std::int64_t flat, std::int64_t count) const {
    const state boxes = boxes_over(flat, flat + count - 1);
    if ((boxes & within) == 0) return 0;
    const bool takes_none = in_parts ? (boxes & parts) == 0 : (boxes & parts & ~narrow_boxes) != 0;
    return takes_none && (boxes & varies) == 0 ? 0 : boxes;
  }

  KS_HOST_DEVICE state state_of_row(const weighed_pair& pair, std::int64_t row) const {
    return pair.summaries[row].badness > above ? state_of(row * pair.columns, pair.length_of(row)) : 0;
  }

  /// For a state other than 0.
  KS_HOST_DEVICE bool takes_all(state known) const { return (known & (varies | narrow_boxes)) == 0; }

  /// For a state that does not vary, as that of one element never does.
  KS_HOST_DEVICE bool takes(state known, int column) const { return takes_boxes(known & flags[column], in_parts) != 0; }

  /// 1 if an element in these boxes is selected, and otherwise 0.
  KS_HOST_DEVICE static int takes_boxes(int boxes, bool in_parts) {
    const int in_any_part = (boxes & parts) != 0 ? 1 : 0;
    return boxes & within & (in_any_part ^ (in_parts ? 0 : 1));
  }

 private:
  KS_HOST_DEVICE state boxes_over(std::int64_t flat, std::int64_t last) const {
    int boxes = 0, partly = 0;
    for (int i = 0; i < box_count; ++i) {
      if (last >= first[i] && flat < end[i]) boxes |= 1 << i;
      if (flat < first[i] || last >= end[i]) partly |= 1 << i;
    }
    for (int i = 0; i < side_count && (boxes & within) != 0; ++i) {
      const side& each = sides[i];
      const std::int64_t step = flat / each.inner;
      if (last >= (step + 1) * each.inner) {
        partly |= each.box;
      } else if (flags[each.first_flag + step % each.length] == 0) {
        boxes &= ~each.box;
      }
    }
    return static_cast<state>((boxes & partly) != 0 ? boxes | varies : boxes);
  }
};

/// A selector with its flags, on the host.
class host_selector {
 public:
  host_selector(const selection& wanted, std::int64_t columns);
  host_selector(const host_selector&) = delete;
  host_selector& operator=(const host_selector&) = delete;

  const selector& rule() const { return rule_; }
  const std::vector<std::uint8_t>& flags() const { return flags_; }

 private:
  void add(const box& part, std::int64_t columns);

  selector rule_;
  std::vector<std::uint8_t> flags_;
};

}  // namespace kernelscope::sweep
