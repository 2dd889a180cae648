#include "diff/explain/wording.hpp"

#include "core/format.hpp"
#include "kernelscope/scalar.hpp"

namespace kernelscope::diagnose {

std::string slice_noun(const decoded_pair& pair, const slicing& cut) {
  if (cut.axis == slicing::no_axis) return "flattened row";
  for (const tensor_view& side : {pair.run, pair.reference}) {
    if (!side.axis_name(cut.axis).empty()) return formatted("\"{}\" position", side.axis_name(cut.axis));
  }
  const int last = pair.shape.size() - 1;
  if (cut.axis == last) return last == 0 ? "element" : "column";
  return cut.axis == last - 1 ? "row" : formatted("axis-{} position", cut.axis);
}

std::string index_ranges(const std::vector<std::int64_t>& indices) {
  constexpr int most_ranges = 6;
  std::string text;
  int ranges = 0;
  for (std::size_t begin = 0, end = 1; begin < indices.size(); begin = end++) {
    while (end < indices.size() && indices[end] == indices[end - 1] + 1) ++end;
    if (ranges++ == most_ranges) return text + formatted(" and {} more", indices.size() - begin);
    text += formatted("{}{}", begin == 0 ? "" : ", ", indices[begin]);
    if (end - begin > 1) text += formatted("..{}", indices[end - 1]);
  }
  return text;
}

std::string alternatives(const std::vector<std::string>& words) {
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i)
    text += (i == 0 ? "" : i + 1 == words.size() ? " or " : ", ") + words[i];
  return text;
}

std::string element_text(const decoded_pair& pair, std::int64_t flat) {
  const layout &x = pair.part().reference, &y = pair.part().run;
  return formatted("{}: reference {}, run {}", to_string(pair.index_of(flat)),
                   to_string(scalar{x.type, x.code_at(flat)}), to_string(scalar{y.type, y.code_at(flat)}));
}

void add_position(explanation& how, const std::string& key, const decoded_pair& pair, std::int64_t flat) {
  const dims index = pair.index_of(flat);
  how.evidence[key] = std::vector<std::int64_t>(index.begin(), index.end());
}

}  // namespace kernelscope::diagnose
