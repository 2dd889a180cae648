#include <cmath>
#include <span>

#include "report/json_object.hpp"
#include "report/show.hpp"

namespace kernelscope::report {
namespace {

/// JSON has no NaN or infinity, and null would not say which it was.
json_text number(double value) {
  if (std::isfinite(value)) return {value == 0 && std::signbit(value) ? "-0.0" : formatted("{}", value)};
  return {std::isnan(value) ? "\"nan\"" : value > 0 ? "\"inf\"" : "\"-inf\""};
}

/// The exact value, and not the short text that only reads back within its own dtype.
json_text element(scalar value) { return is_floating(value.type) ? number(value) : json_text{to_string(value)}; }

json_object attributes_of(const std::map<std::string, std::string>& attributes) {
  json_object object;
  for (const auto& [key, value] : attributes) object.add(key, value);
  return object;
}

json_object summary_of(const summary& totals, bool has_indices) {
  const auto if_finite = [&](bool known, const auto& value) {
    return totals.finite_count > 0 && known ? std::optional(value) : std::nullopt;
  };
  return json_object()
      .add("count", totals.count)
      .add("finite_count", totals.finite_count)
      .add("nan_count", totals.nan_count)
      .add("inf_count", totals.inf_count)
      .add("zero_count", totals.zero_count)
      .add("min", if_finite(true, element(totals.min)))
      .add("max", if_finite(true, element(totals.max)))
      .add("min_index", if_finite(has_indices, totals.min_index))
      .add("max_index", if_finite(has_indices, totals.max_index))
      .add("mean", totals.mean)
      .add("stddev", totals.stddev)
      .add("sum", totals.sum)
      .add("sum_of_squares", totals.sum_of_squares);
}

void append_nested(std::string& text, const excerpt& shown, std::size_t depth, std::span<const std::uint64_t> codes) {
  if (depth == shown.positions.size()) {
    text += element({shown.from.whole.type(), codes[0]}).text;
    return;
  }
  const std::size_t count = shown.positions[depth].size();
  text += '[';
  for (std::size_t i = 0; i < count; ++i) {
    if (i > 0) text += ", ";
    append_nested(text, shown, depth + 1, codes.subspan(i * (codes.size() / count), codes.size() / count));
  }
  text += ']';
}

json_object values_of(const excerpt& shown) {
  std::vector<std::vector<std::int64_t>> indices = shown.positions;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    for (std::int64_t& index : indices[i]) index = shown.from.ranges[shown.from.kept[i]].at(index);
  }
  json_text data;
  append_nested(data.text, shown, 0, shown.codes);
  return json_object()
      .add("complete", std::ssize(shown.codes) == shown.from.view().size())
      .add("axes", shown.from.kept)
      .add("indices", indices)
      .add("data", data);
}

json_object heat_map_of(const magnitude_map& map) {
  std::vector<std::vector<json_text>> cells;
  for (const std::vector<double>& row : map.cells) {
    cells.emplace_back();
    for (const double cell : row) cells.back().push_back(number(cell));
  }
  return json_object().add("cell_rows", map.cell_rows).add("cell_columns", map.cell_columns).add("cells", cells);
}

json_object headroom_of(const std::vector<headroom>& rows) {
  json_object by_type;
  for (const headroom& row : rows) {
    by_type.add(info(row.type).name, json_object()
                                         .add("factor", row.factor)
                                         .add("overflow_count", row.overflow_count)
                                         .add("vanish_count", row.vanish_count)
                                         .add("subnormal_count", row.subnormal_count)
                                         .add("scaled_vanish_count", row.scaled_vanish_count));
  }
  return by_type;
}

json_object tensor_of(const shown_tensor& tensor) {
  const stored_tensor& stored = *tensor.stored;
  json_object object;
  object.add("name", stored.name).add("rank", stored.rank).add("dtype", info(stored.type).name);
  object.add("shape", stored.shape).add("attributes", attributes_of(stored.attributes));
  if (!tensor.error.empty()) return object.add("error", tensor.error);
  object.add("summary", summary_of(tensor.totals, !tensor.summary_only));
  if (tensor.slice_totals) {
    object.add("slice", json_object()
                            .add("text", tensor.slice)
                            .add("shape", tensor.slice_totals->shape)
                            .add("summary", summary_of(*tensor.slice_totals, true)));
  }
  if (tensor.values) object.add("values", values_of(*tensor.values));
  if (const auto& bins = tensor.histogram) {
    object.add("histogram", json_object().add("edges", bins->edges).add("counts", bins->counts));
  }
  if (tensor.heat_map) object.add("heat_map", heat_map_of(*tensor.heat_map));
  if (!tensor.headroom.empty()) object.add("headroom", headroom_of(tensor.headroom));
  return object;
}

}  // namespace

std::string show_json(const show_result& result) {
  std::vector<json_object> tensors;
  tensors.reserve(result.tensors.size());
  for (const shown_tensor& tensor : result.tensors) tensors.push_back(tensor_of(tensor));
  const tensor_set& set = *result.set;
  json_object object;
  object.add("path", set.path).add("format", set.format).add("ordered", set.ordered);
  object.add("attributes", attributes_of(set.attributes)).add("warnings", set.warnings).add("tensors", tensors);
  return object.text() + "\n";
}

}  // namespace kernelscope::report
