#include "diff/align/tokens/trace_points.hpp"

#include <list>
#include <set>

#include "core/format.hpp"
#include "core/name_table.hpp"
#include "diff/graph/side_graph.hpp"
#include "diff/layout/names.hpp"
#include "io/json.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

bool is_softmax(const entry& tensor) {
  std::string letters;
  for (const std::string& word : words_of(text_attribute(tensor, io::trace_key::op))) letters += word;
  return letters.ends_with("softmax");
}

/// The names of what a softmax takes and gives.
std::set<std::string> names_of_scores(const tensor_index& side) {
  std::set<std::string> names;
  std::map<std::string_view, bool> known_ops;
  for (const entry& tensor : side.entries) {
    const auto [op, is_new] = known_ops.try_emplace(text_attribute(tensor, io::trace_key::op));
    if (is_new) op->second = is_softmax(tensor);
    if (!op->second) continue;
    names.insert(tensor.name());
    const std::string_view inputs = text_attribute(tensor, io::trace_key::inputs);
    if (!inputs.starts_with('[')) continue;
    for (std::string& input : io::parse_json_strings(inputs)) names.insert(std::move(input));
  }
  return names;
}

/// For each number of axes, those that are as long as the tokens in every pass.
std::array<axis_set, max_rank + 1> axes_of_all_passes(const token_rows& side, const trace_point& point) {
  std::array<axis_set, max_rank + 1> common;
  common.fill(axis_set().set());
  for (const std::size_t index : point.entries) {
    if (!side.has_rows(index)) continue;
    const dims& shape = side.table.side->entries[index].first().shape;
    axis_set own = side.axes[index]->tokens;
    for (int axis = 0; axis < shape.size() && side.axes[index]->tokens.none(); ++axis) own[axis] = shape[axis] == 1;
    common[shape.size()] &= own;
  }
  return common;
}

lazy_tensor valid_part(const stored_tensor& tensor) {
  return tensor.shape.empty() ? lazy_tensor(tensor) : lazy_tensor(tensor).sliced(0, 0, valid_shape(tensor)[0]);
}

bool has_equal_copies(const entry& tensor, const token_list& list, const token_axes& first) {
  return std::ranges::all_of(tensor.copies, [&](const stored_tensor* copy) {
    const std::optional<token_axes> own = possible_axes(valid_shape(*copy), list);
    return own && own->batch == first.batch && own->tokens == first.tokens;
  });
}

}  // namespace

token_rows::token_rows(token_table tokens)
    : table(std::move(tokens)),
      point_of(table.list_of.size()),
      axes(table.list_of.size()),
      may_hold_padding(table.list_of.size()) {
  find_points();
  const std::set<std::string> scores = names_of_scores(*table.side);
  for (trace_point& point : points) {
    find_axes(point);
    // Keys may be padded to one length in all steps. What lies there depends on how the steps were cut.
    if (point.has_heads && scores.contains(table.side->entries[point.entries[0]].name())) point.row_size = 0;
    for (const std::size_t index : point.entries) {
      if (point.row_size == 0) axes[index].reset();
    }
  }
  find_padding();
}

void token_rows::find_points() {
  std::list<trace_point> merged;
  name_map<std::optional<std::list<trace_point>::iterator>> known;
  for (const forward_pass& pass : table.passes) {
    name_map<std::int64_t> occurrences;
    // What an earlier pass lacked goes before the next point that it had, or last.
    std::list<trace_point> own;
    for (std::size_t index = pass.begin; index < pass.end; ++index) {
      const std::string_view stem = table.side->entries[index].stem;
      // A pass without tokens is another graph, such as an encoder of sound, and may use the names for other things.
      auto& point = known[formatted("{} {} {}", pass.feeds.empty() ? pass.end : 0, occurrences[stem]++, stem)];
      if (point) merged.splice(*point, own);
      if (!point) point = own.emplace(own.end());
      (*point)->entries.push_back(index);
    }
    merged.splice(merged.end(), own);
  }
  for (trace_point& point : merged) {
    for (const std::size_t index : point.entries) point_of[index] = points.size();
    points.push_back(std::move(point));
  }
}

void token_rows::find_axes(trace_point& point) {
  for (const std::size_t index : point.entries) {
    if (!table.list_of[index]) continue;
    const entry& tensor = table.side->entries[index];
    const token_list& list = table.lists[*table.list_of[index]];
    axes[index] = possible_axes(valid_shape(tensor.first()), list);
    if (axes[index] && !has_equal_copies(tensor, list, *axes[index])) axes[index].reset();
  }
  const auto common = axes_of_all_passes(*this, point);
  std::set<std::vector<std::int64_t>> row_shapes;
  for (const std::size_t index : point.entries) {
    if (!has_rows(index)) continue;
    const entry& tensor = table.side->entries[index];
    const int rank = tensor.first().shape.size();
    axis_set& possible = axes[index]->tokens;
    if ((possible & common[rank]).any()) possible &= common[rank];
    if (possible.count() > 1 && possible[rank - 1]) {
      point.may_hold_keys = point.may_hold_keys || possible[rank - 2];
      possible.reset(rank - 1);
    }
    // As many heads as tokens.
    if (possible.count() > 1) return;
    std::vector<std::int64_t> row_shape;
    for (const stored_tensor* copy : tensor.copies) {
      const dims rows = axes[index]->tokens_first(valid_part(*copy)).shape();
      row_shape.insert(row_shape.end(), rows.begin() + 1, rows.end());
      row_shape.push_back(0);
      point.has_heads = rows.size() > 2;
    }
    row_shapes.insert(std::move(row_shape));
  }
  // Rows that grow hold earlier tokens too, as those of scores and of a cache do.
  if (row_shapes.size() != 1) return;
  const std::vector<std::int64_t>& row = *row_shapes.begin();
  point.row_size = std::reduce(row.begin(), std::ranges::find(row, 0), std::int64_t{1}, std::multiplies());
}

/// Without rows, a tensor's shape or its inputs tell: a cache holds the padding of earlier steps, and experts get it
/// sorted among the other tokens.
void token_rows::find_padding() {
  if (table.padding_count() == 0) return;
  const std::vector<entry>& entries = table.side->entries;
  const side_graph graph(*table.side->set);
  std::vector<bool> by_place(graph.size());
  for (const forward_pass& pass : table.passes) {
    indices padded_feeds;
    std::ranges::copy_if(pass.feeds, std::back_inserter(padded_feeds),
                         [&](std::size_t feed) { return table.has_padding(table.lists[feed]); });
    for (std::size_t index = pass.begin; index < pass.end; ++index) {
      const dims& shape = entries[index].first().shape;
      const auto has_room = [&](std::size_t feed) { return possible_axes(shape, table.lists[feed]).has_value(); };
      // A row for each sequence is a result, such as a pooled embedding.
      const auto is_pooled = [&](std::size_t feed) { return shape.size() == 2 && shape[0] == table.lists[feed].batch; };
      const std::size_t place = graph.place_of(entries[index].first());
      const std::vector<std::size_t>* inputs = graph.inputs_of(place);
      const bool reads_padding = inputs && std::ranges::any_of(*inputs, [&](std::size_t one) { return by_place[one]; });
      if (has_rows(index)) {
        by_place[place] = table.has_padding(table.lists[*table.list_of[index]]);
      } else {
        by_place[place] = std::ranges::any_of(padded_feeds, has_room) ||
                          (reads_padding && std::ranges::none_of(pass.feeds, is_pooled));
      }
      may_hold_padding[index] = by_place[place];
    }
  }
}

piece token_rows::gather(const std::vector<place>& places) const {
  piece result{table.side, &table.side->entries[places[0].entry]};
  for (std::size_t copy = 0; copy < result.source->copies.size(); ++copy) {
    std::vector<lazy_tensor> parts;
    for (auto next = places.begin(); next != places.end();) {
      const std::size_t index = next->entry;
      std::vector<std::int64_t> rows;
      for (; next != places.end() && next->entry == index; ++next) rows.push_back(next->row);
      const lazy_tensor all = axes[index]->tokens_first(valid_part(*table.side->entries[index].copies[copy]));
      parts.push_back(all.picked(0, std::move(rows)));
    }
    result.copies.push_back(lazy_tensor::joined(std::move(parts), 0));
  }
  return result;
}

}  // namespace kernelscope::diagnose::match
