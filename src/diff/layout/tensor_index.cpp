#include "diff/layout/tensor_index.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "core/name_table.hpp"
#include "core/text.hpp"
#include "diff/layout/names.hpp"
#include "diff/layout/repeat_map.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A damaged world size must not make a list of a billion absent ranks.
constexpr std::int64_t most_ranks = 1 << 16;

/// One rank's tensors, each as an entry of its own.
std::vector<entry> entries_of(const std::vector<const stored_tensor*>& tensors, name_table& stems) {
  std::vector<entry> own(tensors.size());
  std::vector<entry*> by_step(tensors.size());
  for (std::size_t index = 0; index < own.size(); ++index) {
    const stored_tensor* const tensor = tensors[index];
    const std::string_view stem = io::traced_name(tensor->name);
    own[index] = {{tensor}, stem, stems.add(stem).number, number_attribute(tensor->attributes, io::trace_key::step)};
    by_step[index] = &own[index];
  }
  if (!std::ranges::is_sorted(by_step, {}, &entry::step)) std::ranges::stable_sort(by_step, {}, &entry::step);
  std::vector<const entry*> latest(stems.size());
  for (entry* tensor : by_step) {
    const entry* const before = std::exchange(latest[tensor->stem_number], tensor);
    if (before != nullptr && before->step == tensor->step) tensor->occurrence = before->occurrence + 1;
  }
  return own;
}

using tensors_by_rank = std::map<int, std::vector<const stored_tensor*>>;

std::vector<entry> merged_entries(const tensors_by_rank& by_rank) {
  name_table stems;
  if (by_rank.size() == 1) return entries_of(by_rank.begin()->second, stems);
  std::list<entry> merged;
  repeat_map<std::optional<std::list<entry>::iterator>> known;
  for (const auto& [rank, tensors] : by_rank) {
    // What only this rank has goes before the next tensor that it shares, or last. That chains pipeline stages.
    std::list<entry> own;
    for (entry& fresh : entries_of(tensors, stems)) {
      if (auto& place = known[{fresh.stem_number, fresh.step.value_or(-1), fresh.occurrence}]) {
        (*place)->copies.push_back(fresh.copies[0]);
        merged.splice(*place, own);
      } else {
        place = own.insert(own.end(), std::move(fresh));
      }
    }
    merged.splice(merged.end(), own);
  }
  return {std::make_move_iterator(merged.begin()), std::make_move_iterator(merged.end())};
}

bool holds_summary(const stored_tensor* tensor) {
  const auto holds = tensor->attributes.find(io::trace_key::holds);
  return holds != tensor->attributes.end() && holds->second == io::holds_summary;
}

/// Adds an entry to a group, which is a new one if it has no number yet. Returns the number.
std::size_t add_to_group(std::size_t index, std::optional<std::size_t>& number, std::vector<indices>& groups) {
  if (!number) number = groups.size();
  (*number == groups.size() ? groups.emplace_back() : groups[*number]).push_back(index);
  return *number;
}

void append_bytes(std::string& key, std::int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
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

/// Sorts the entries' names into families.
struct family_table {
  explicit family_table(const std::vector<entry>& entries) {
    name_table patterns;
    for (const entry& tensor : entries) {
      const numbered_name name = split_numbers(tensor.stem);
      const auto [number, is_new] = patterns.add(name.pattern);
      name_family& family = is_new ? families.emplace_back() : families[number];
      if (is_new || (tensor.occurrence == 0 && tensor.step == entries[family.first_index].step)) {
        family.add(name.numbers, std::ssize(family_of));
      }
      family_of.push_back(number);
      numbers.insert(numbers.end(), name.numbers.begin(), name.numbers.end());
    }
  }

  std::vector<name_family> families;
  indices family_of;
  /// Those of all the names, one name after another.
  std::vector<std::int64_t> numbers;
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
  list_series();
  sort_by_role();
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
  tensors_by_rank by_rank;
  for (const stored_tensor& tensor : set->tensors) by_rank[tensor.rank.value_or(-1)].push_back(&tensor);
  for (const auto& [rank, tensors] : by_rank) {
    if (rank >= 0) ranks.push_back(rank);
  }
  entries = merged_entries(by_rank);
  for (entry& tensor : entries) tensor.is_summary = std::ranges::any_of(tensor.copies, holds_summary);
  is_stepped = std::ranges::any_of(entries, [](const entry& tensor) { return tensor.step > 0; });
  if (is_stepped && ranks.size() > 1) std::ranges::stable_sort(entries, {}, &entry::step);
}

void tensor_index::assign_roles() {
  // No family has this number.
  constexpr std::int64_t unnamed_family = -1;
  const family_table names(entries);
  auto next_number = names.numbers.begin();
  name_map<std::optional<std::size_t>> role_numbers;
  name_map<layer_visit> visits;
  // The role of a tensor such as "node_17" is its place after the last one with a layer in its name.
  std::optional<std::size_t> last_named;
  std::string role;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    entry& tensor = entries[index];
    const name_family& family = names.families[names.family_of[index]];
    tensor.layer = tensor.occurrence;
    tensor.turn = tensor.step.value_or(0);
    role.clear();
    append_bytes(role, static_cast<std::int64_t>(names.family_of[index]));
    if (!family.numbers.empty()) {
      const std::size_t position = family.layer_position(set->ordered);
      const bool in_sequence = set->ordered && family.numbers[position].count > 1;
      for (std::size_t place = 0; place < family.numbers.size(); ++place, ++next_number) {
        if (place == position) tensor.layer = *next_number;
        if (place != position) append_bytes(role, *next_number);
      }
      layer_visit& visit = visits[role];
      const bool is_reused = in_sequence && visit.layer == tensor.layer;
      visit = {tensor.layer, is_reused ? visit.use + 1 : 0, is_reused ? visit.turn : tensor.occurrence};
      append_bytes(role, is_stepped ? tensor.occurrence : visit.use);
      if (!is_stepped) tensor.turn = visit.turn;
      const bool is_unnamed = in_sequence && family.numbers_tensors(family.numbers[position]);
      if (in_sequence && !is_unnamed) last_named = index;
      if (is_unnamed && last_named) {
        role.clear();
        append_bytes(role, unnamed_family);
        append_bytes(role, static_cast<std::int64_t>(entries[*last_named].role));
        append_bytes(role, static_cast<std::int64_t>(index - *last_named));
        tensor.layer = entries[*last_named].layer;
      }
    }
    tensor.role = add_to_group(index, role_numbers[role], roles);
  }
}

void tensor_index::list_series() {
  repeat_map<std::optional<std::size_t>> numbers;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    entry& tensor = entries[index];
    tensor.series = add_to_group(index, numbers[{tensor.stem_number, 0, is_stepped ? tensor.occurrence : 0}], series);
  }
}

void tensor_index::sort_by_role() {
  by_role_.reserve(entries.size());
  for (const indices& role : roles) {
    for (const std::size_t index : role)
      by_role_.emplace_back(entries[index].role, entries[index].layer, entries[index].turn, index);
  }
  if (!std::ranges::is_sorted(by_role_)) std::ranges::sort(by_role_);
}

std::optional<std::size_t> tensor_index::find(std::size_t role, std::int64_t layer, std::int64_t turn) const {
  const auto found = std::ranges::lower_bound(by_role_, std::tuple(role, layer, turn, std::size_t{0}));
  if (found == by_role_.end()) return std::nullopt;
  const std::size_t index = std::get<3>(*found);
  return *found == std::tuple(role, layer, turn, index) ? std::optional(index) : std::nullopt;
}

}  // namespace kernelscope::diagnose::match
