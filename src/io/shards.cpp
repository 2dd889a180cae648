#include "io/shards.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/layout.hpp"
#include "io/derived_source.hpp"
#include "io/order.hpp"
#include "io/refusal.hpp"
#include "io/stored_array.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::io {
namespace {

constexpr char whole_key[] = "shard_of", start_key[] = "shard_start", unreduced_key[] = "unreduced";

struct shard {
  stored_tensor* tensor;
  dims start;
};

using coordinates = std::vector<std::int64_t>;

/// The shards of one name, dtype and whole shape, by where they start. Replicas and later steps start at the same
/// place, and the n-th of each place belong together.
using shard_group = std::map<coordinates, std::vector<shard>>;

std::string_view attribute_of(const stored_tensor& tensor, const char* key) {
  const auto found = tensor.attributes.find(key);
  return found == tensor.attributes.end() ? std::string_view() : found->second;
}

bool is_shard(const stored_tensor& tensor) {
  return tensor.attributes.contains(whole_key) || tensor.attributes.contains(start_key);
}

/// The inverse of `to_string`. Absent unless the attribute has a number for each axis of the tensor.
std::optional<dims> dims_attribute(const stored_tensor& tensor, const char* key) {
  std::string_view text = attribute_of(tensor, key);
  if (!text.starts_with('[')) return {};
  dims values;
  for (text.remove_prefix(1); text != "]";) {
    const std::optional<std::int64_t> value = whole_number(text.substr(0, leading_digits(text)));
    if (!value || values.size() == max_rank) return {};
    values.push_back(*value);
    text.remove_prefix(leading_digits(text));
    if (text.starts_with(", ")) text.remove_prefix(2);
  }
  return values.size() == tensor.shape.size() ? std::optional(values) : std::nullopt;
}

dims bounding_shape(const std::vector<shard>& shards) {
  dims shape = shards[0].tensor->shape;
  for (const auto& [tensor, start] : shards) {
    for (int axis = 0; axis < shape.size(); ++axis)
      shape[axis] = std::max(shape[axis], start[axis] + tensor->shape[axis]);
  }
  return shape;
}

/// Boxes cover the whole once, with no gap or overlap, exactly if their corners cancel the whole's, where a corner's
/// sign flips with each axis along which it is the far one. That takes no comparison of each box with each other.
bool tiles(const std::vector<shard>& shards, const dims& whole) {
  std::vector<int> cut_axes;
  for (int axis = 0; axis < whole.size(); ++axis) {
    const auto is_cut = [&](const shard& each) {
      return each.start[axis] != 0 || each.tensor->shape[axis] != whole[axis];
    };
    if (std::ranges::any_of(shards, is_cut)) cut_axes.push_back(axis);
  }
  std::map<coordinates, std::int64_t> corners;
  const auto add_box = [&](const dims& start, const dims& shape, int box_sign) {
    for (unsigned far_axes = 0; far_axes < 1U << cut_axes.size(); ++far_axes) {
      coordinates corner;
      int sign = box_sign;
      for (const int axis : cut_axes) {
        const bool is_far = (far_axes >> corner.size() & 1) != 0;
        corner.push_back(start[axis] + (is_far ? shape[axis] : 0));
        if (is_far) sign = -sign;
      }
      corners[corner] += sign;
    }
  };
  for (const shard& each : shards) add_box(each.start, each.tensor->shape, 1);
  add_box(coordinates(whole.size()), whole, -1);
  return std::ranges::all_of(corners, [](const auto& corner) { return corner.second == 0; });
}

void copy_into(char* whole, const dims& strides, const dims& start, const tensor_view& values) {
  const std::int64_t width = info(values.type()).bits / 8;
  for (int axis = 0; axis < start.size(); ++axis) whole += start[axis] * strides[axis] * width;
  const auto [from, to] = collapse(values, tensor_view(whole, values.type(), values.shape(), strides));
  const int last = from.rank - 1;
  const std::int64_t run = from.strides[last] == 1 && to.strides[last] == 1 ? from.shape[last] : 1;
  for (std::int64_t flat = 0; flat < from.size; flat += run) {
    std::memcpy(whole + to.offset_of(flat) * width, from.data + from.offset_of(flat) * width, run * width);
  }
}

std::function<loaded_tensor()> joined_reader(const std::vector<shard>& shards, const dims& whole,
                                             const std::string& path) {
  if (shards.size() == 1) return shards[0].tensor->read;
  std::vector<std::pair<dims, std::function<loaded_tensor()>>> parts;
  parts.reserve(shards.size());
  for (const auto& [tensor, start] : shards) parts.emplace_back(start, tensor->read);
  const element_type element{shards[0].tensor->type};
  const auto fill = [parts = std::move(parts), whole](char* out, std::uint64_t) {
    for (const auto& [start, read] : parts) copy_into(out, row_major_strides(whole), start, read().view);
  };
  return describe("", {std::make_shared<derived_source>(path, packed_bytes(whole, element), fill), 0, element, whole})
      .read;
}

class shard_joiner {
 public:
  explicit shard_joiner(tensor_set& set) : set_(set) {}

  void run() {
    std::map<std::string, shard_group> groups;
    std::map<std::string, std::vector<const stored_tensor*>> empty_shards;
    for (stored_tensor& tensor : set_.tensors) {
      const std::optional<dims> start = dims_attribute(tensor, start_key);
      if (!start) continue;
      const std::string key =
          formatted("{} {} {} {} {}", info(tensor.type).name, start->size(), attribute_of(tensor, whole_key),
                    attribute_of(tensor, trace_key::step), traced_name(tensor.name));
      if (holds_none_of_its_whole(tensor)) {
        empty_shards[key].push_back(&tensor);
      } else {
        groups[key][coordinates(start->begin(), start->end())].push_back({&tensor, *start});
      }
    }
    for (const auto& [key, group] : groups) {
      if (join(group)) spare_.insert(empty_shards[key].begin(), empty_shards[key].end());
    }
    remove_spare_copies();
    if (!unstated_.empty()) {
      set_.warnings.push_back(formatted(
          "{}: its files state no whole shapes, so a missing last shard of a tensor such as {} would not show",
          printable(set_.path), quoted_excerpt(unstated_)));
    }
  }

 private:
  /// A rank gets no element where an axis is shorter than there are ranks.
  static bool holds_none_of_its_whole(const stored_tensor& tensor) {
    return element_count(tensor.shape) == 0 && dims_attribute(tensor, whole_key).value_or(dims{1}) != tensor.shape;
  }

  /// Joins all copies of the tensor, or none.
  bool join(const shard_group& group) {
    const shard& first = group.begin()->second[0];
    std::vector<std::vector<shard>> copies(group.begin()->second.size());
    for (const auto& [start, shards] : group) {
      if (shards.size() != copies.size()) return false;
      for (std::size_t copy = 0; copy < copies.size(); ++copy) copies[copy].push_back(shards[copy]);
    }
    const std::optional<dims> stated = dims_attribute(*first.tensor, whole_key);
    const dims whole = stated.value_or(bounding_shape(copies[0]));
    if (group.size() > 1 && (info(first.tensor->type).bits < 8 || checked_count(whole) == 0)) return false;
    if (!std::ranges::all_of(copies, [&](const auto& shards) { return tiles(shards, whole); })) return false;
    if (!stated && unstated_.empty()) unstated_ = first.tensor->name;
    has_copies_ |= copies.size() > 1;
    for (std::vector<shard>& shards : copies) replace(shards, whole);
    return true;
  }

  void replace(std::vector<shard>& shards, const dims& whole) {
    std::ranges::sort(shards, {}, &shard::tensor);
    const std::function<loaded_tensor()> read = joined_reader(shards, whole, set_.path);
    std::set<std::optional<int>> ranks;
    for (const auto& [tensor, start] : shards) {
      if (!ranks.insert(tensor->rank).second) {
        spare_.insert(tensor);
        continue;
      }
      (ranks.size() == 1 ? on_first_rank_ : on_other_ranks_).insert(tensor);
      tensor->shape = whole;
      tensor->read = read;
      tensor->attributes.erase(whole_key);
      tensor->attributes.erase(start_key);
    }
  }

  void remove_spare_copies() {
    const bool only_joined = on_first_rank_.size() + on_other_ranks_.size() + spare_.size() == set_.tensors.size();
    const bool drops_ranks = only_joined && !has_copies_;
    if (drops_ranks) spare_.merge(on_other_ranks_);
    std::vector<stored_tensor> kept;
    for (stored_tensor& tensor : set_.tensors) {
      if (spare_.contains(&tensor)) continue;
      if (drops_ranks) tensor.rank.reset();
      kept.push_back(std::move(tensor));
    }
    set_.tensors = std::move(kept);
    if (!drops_ranks) return;
    number_repeated_names(set_);
    if (!set_.ordered) sort_by_name(set_);
  }

  tensor_set& set_;
  std::set<const stored_tensor*> on_first_rank_, on_other_ranks_, spare_;
  bool has_copies_ = false;
  /// The name of a tensor whose shape is only that of the shards which are there.
  std::string unstated_;
};

std::string cause_and_advice(const stored_tensor& tensor) {
  if (tensor.attributes.contains(unreduced_key)) return "is one rank's term of a reduction. Save full_tensor()";
  const std::string_view whole = attribute_of(tensor, whole_key);
  return formatted("has {} of {}. Save full_tensor(), or name a folder with every rank's file, as rank0.pt and so on",
                   to_string(tensor.shape), whole.empty() ? "a larger tensor" : printable(whole));
}

void warn_of_shards(tensor_set& set) {
  const auto first = std::ranges::find_if(set.tensors, is_shard);
  if (first == set.tensors.end()) return;
  set.attributes[trace_key::incomplete] = "true";
  set.warnings.push_back(formatted("{}: {} cannot be joined into whole tensors: {} {}", printable(set.path),
                                   counted(std::ranges::count_if(set.tensors, is_shard), "shard"),
                                   quoted_excerpt(first->name), cause_and_advice(*first)));
}

/// False unless the tensor is the whole that the shard lies in.
bool cut_to(stored_tensor& tensor, const stored_tensor& part) {
  const std::optional<dims> start = dims_attribute(part, start_key);
  if (!start || is_shard(tensor) || dims_attribute(part, whole_key) != tensor.shape) return false;
  for (int axis = 0; axis < start->size(); ++axis) {
    if ((*start)[axis] + part.shape[axis] > tensor.shape[axis]) return false;
  }
  tensor.shape = part.shape;
  tensor.read = [read_whole = tensor.read, start = *start, shape = part.shape] {
    loaded_tensor loaded = read_whole();
    for (int axis = 0; axis < shape.size(); ++axis) {
      loaded.view = loaded.view.slice(axis, start[axis], start[axis] + shape[axis]);
    }
    return loaded;
  };
  return true;
}

}  // namespace

void mark_shard(stored_tensor& tensor, const shard_place& place) {
  const auto mark = [&](const char* key, dims values, std::int64_t on_added_axis) {
    if (values.size() + 1 == tensor.shape.size()) {
      values.push_back(on_added_axis);
    } else if (tensor.type == dtype::e2m1 && !values.empty()) {
      values[values.size() - 1] = 2 * std::min(values[values.size() - 1], max_elements);
    }
    tensor.attributes[key] = to_string(values);
  };
  if (place.whole) mark(whole_key, *place.whole, 2);
  if (place.start && !place.unreduced) mark(start_key, *place.start, 0);
  if (place.unreduced) tensor.attributes[unreduced_key] = "true";
}

void join_shards(tensor_set& set) {
  if (std::ranges::none_of(set.tensors, is_shard)) return;
  shard_joiner(set).run();
  warn_of_shards(set);
}

std::optional<tensor_set> cut_to_shards(const tensor_set& wholes, const tensor_set& other) {
  if (!other.attributes.contains(trace_key::incomplete)) return {};
  std::multimap<std::string_view, const stored_tensor*> shards;
  for (const stored_tensor& tensor : other.tensors) {
    if (is_shard(tensor)) shards.emplace(tensor.name, &tensor);
  }
  if (shards.empty()) return {};
  tensor_set cut = wholes;
  std::int64_t count = 0;
  for (stored_tensor& tensor : cut.tensors) {
    if (shards.count(tensor.name) == 1 && cut_to(tensor, *shards.find(tensor.name)->second)) ++count;
  }
  if (count == 0) return {};
  cut.warnings.push_back(formatted("{}: of {}, only the shard that {} holds is compared; indices count from its start",
                                   printable(cut.path), counted(count, "tensor"), printable(other.path)));
  return cut;
}

}  // namespace kernelscope::io
