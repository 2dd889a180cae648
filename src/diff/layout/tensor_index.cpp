#include "diff/layout/tensor_index.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "core/format.hpp"
#include "core/name_table.hpp"
#include "core/text.hpp"
#include "diff/layout/names.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A damaged world size must not make a list of a billion absent ranks.
constexpr std::int64_t most_ranks = 1 << 16;

std::string step_key(const entry& tensor) {
  return formatted("{} {} {}", tensor.step.value_or(-1), tensor.occurrence, tensor.stem);
}

bool holds_summary(const stored_tensor* tensor) {
  const auto holds = tensor->attributes.find(io::trace_key::holds);
  return holds != tensor->attributes.end() && holds->second == io::holds_summary;
}

/// Adds an entry to the group of `key`, and returns the group's number.
std::size_t add_to_group(std::size_t index, std::string_view key, name_table& ids, std::vector<indices>& groups) {
  const auto [number, is_new] = ids.add(key);
  (is_new ? groups.emplace_back() : groups[number]).push_back(index);
  return number;
}

/// The values that one number takes in a pattern of names, over the first pass.
struct number_range {
  std::int64_t least = 0, most = 0, latest = 0, count = 1;
  /// Whether it went back to an earlier value, as the number of an expert does in each layer.
  bool restarts = false;
};

/// The names that differ only in their numbers.
struct name_family {
  std::vector<number_range> numbers;
  std::int64_t first_index = 0, last_index = 0;

  void add(const std::vector<std::int64_t>& values, std::int64_t index) {
    if (numbers.empty()) first_index = index;
    last_index = index;
    for (std::size_t place = 0; place < values.size(); ++place) {
      const std::int64_t value = values[place];
      if (place == numbers.size()) numbers.push_back({value, value, value});
      auto& [least, most, latest, count, restarts] = numbers[place];
      const bool is_new = value < least || value > most;
      numbers[place] = {std::min(least, value), std::max(most, value), value, count + is_new,
                        restarts || (!is_new && value != latest)};
    }
  }

  /// Which number counts layers: in "h.3.ln_1" and "ln1-3" it is the 3. One that starts at 0 gets two more values,
  /// so that a lone layer 0 wins over "fc1" and "fc2".
  std::size_t layer_position(bool ordered) const {
    const auto merit = [&](const number_range& range) {
      return std::pair(!ordered || !range.restarts, range.count + 2 * (range.least == 0));
    };
    return static_cast<std::size_t>(std::ranges::max_element(numbers, {}, merit) - numbers.begin());
  }

  /// The 17 of "node_17" keeps pace with all the tensors, also those of other names that come between.
  bool numbers_tensors(const number_range& range) const {
    const std::int64_t spanned = last_index - first_index;
    return range.count <= spanned && range.most - range.least >= spanned - spanned / 4;
  }
};

/// A name that comes again before the next layer's is another job in the same layer. After that it is another pass.
struct layer_visit {
  std::int64_t layer = -1, use = 0, turn = 0;
};

}  // namespace

std::optional<std::int64_t> number_attribute(const std::map<std::string, std::string>& attributes, const char* key) {
  const auto found = attributes.find(key);
  return found == attributes.end() ? std::nullopt : whole_number(found->second);
}

tensor_index::tensor_index(const tensor_set& set) : set(&set) {
  merge_ranks();
  assign_roles();
  if (ranks.empty()) return;
  std::string_view path = set.path;
  path = path.substr(0, path.find_last_not_of('/') + 1);
  ranks_were_chosen = set.attributes.contains(io::trace_metadata::ranks + io::trace_metadata::prefix.size()) ||
                      io::rank_of_folder(path.substr(path.rfind('/') + 1)).has_value();
  const std::int64_t stated = number_attribute(set.attributes, io::trace_key::world_size).value_or(0);
  for (int rank = 0; rank < std::min(std::max<std::int64_t>(stated, ranks.back()), most_ranks); ++rank) {
    if (!std::ranges::binary_search(ranks, rank)) absent_ranks.push_back(rank);
  }
}

void tensor_index::merge_ranks() {
  std::map<int, std::vector<const stored_tensor*>> by_rank;
  for (const stored_tensor& tensor : set->tensors) by_rank[tensor.rank.value_or(-1)].push_back(&tensor);

  std::list<entry> merged;
  name_map<std::optional<std::list<entry>::iterator>> known;
  for (const auto& [rank, tensors] : by_rank) {
    if (rank >= 0) ranks.push_back(rank);
    name_map<std::int64_t> occurrences;
    // What only this rank has goes before the next tensor that it shares, or last. That chains pipeline stages.
    std::list<entry> own;
    for (const stored_tensor* tensor : tensors) {
      entry fresh{{tensor}, io::traced_name(tensor->name), number_attribute(tensor->attributes, io::trace_key::step)};
      fresh.occurrence = occurrences[step_key(fresh)]++;
      if (by_rank.size() == 1) {
        own.push_back(std::move(fresh));
        continue;
      }
      if (auto& place = known[step_key(fresh)]) {
        (*place)->copies.push_back(tensor);
        merged.splice(*place, own);
      } else {
        place = own.insert(own.end(), std::move(fresh));
      }
    }
    merged.splice(merged.end(), own);
  }
  entries.assign(std::make_move_iterator(merged.begin()), std::make_move_iterator(merged.end()));

  for (entry& tensor : entries) tensor.is_summary = std::ranges::any_of(tensor.copies, holds_summary);
  is_stepped = std::ranges::any_of(entries, [](const entry& tensor) { return tensor.step > 0; });
  if (is_stepped && ranks.size() > 1) std::ranges::stable_sort(entries, {}, &entry::step);
}

void tensor_index::assign_roles() {
  std::vector<numbered_name> names;
  name_map<name_family> families;
  for (const entry& tensor : entries) {
    const numbered_name& name = names.emplace_back(split_numbers(tensor.stem));
    name_family& family = families[name.pattern];
    if (family.numbers.empty() || (tensor.occurrence == 0 && tensor.step == entries[family.first_index].step)) {
      family.add(name.numbers, std::ssize(names) - 1);
    }
  }
  name_table role_ids, series_ids;
  name_map<layer_visit> visits;
  // The role of a tensor such as "node_17" is its place after the last one with a layer in its name.
  std::optional<std::size_t> last_named;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    entry& tensor = entries[index];
    auto& [role, numbers] = names[index];
    tensor.layer = tensor.occurrence;
    tensor.turn = tensor.step.value_or(0);
    if (!numbers.empty()) {
      const name_family& family = families[role];
      const std::size_t position = family.layer_position(set->ordered);
      const bool in_sequence = set->ordered && family.numbers[position].count > 1;
      tensor.layer = std::exchange(numbers[position], -1);
      for (const std::int64_t number : numbers) role += ' ' + std::to_string(number);
      layer_visit& visit = visits[role];
      const bool is_reused = in_sequence && visit.layer == tensor.layer;
      visit = {tensor.layer, is_reused ? visit.use + 1 : 0, is_reused ? visit.turn : tensor.occurrence};
      role += '/' + std::to_string(is_stepped ? tensor.occurrence : visit.use);
      if (!is_stepped) tensor.turn = visit.turn;
      const bool is_unnamed = in_sequence && family.numbers_tensors(family.numbers[position]);
      if (in_sequence && !is_unnamed) last_named = index;
      if (is_unnamed && last_named) {
        role = formatted("{}+{}", entries[*last_named].role, index - *last_named);
        tensor.layer = entries[*last_named].layer;
      }
    }
    tensor.role = add_to_group(index, role, role_ids, roles);
    const std::string trace_point = formatted("{} {}", is_stepped ? tensor.occurrence : 0, tensor.stem);
    tensor.series = add_to_group(index, trace_point, series_ids, series);
    by_role_.emplace_back(tensor.role, tensor.layer, tensor.turn, index);
  }
  std::ranges::sort(by_role_);
}

std::optional<std::size_t> tensor_index::find(std::size_t role, std::int64_t layer, std::int64_t turn) const {
  const auto found = std::ranges::lower_bound(by_role_, std::tuple(role, layer, turn, std::size_t{0}));
  if (found == by_role_.end()) return std::nullopt;
  const std::size_t index = std::get<3>(*found);
  return *found == std::tuple(role, layer, turn, index) ? std::optional(index) : std::nullopt;
}

}  // namespace kernelscope::diagnose::match
