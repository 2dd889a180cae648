#include "core/name_table.hpp"

#include <functional>
#include <utility>

namespace kernelscope {
namespace {

std::uint32_t hash_of(std::string_view name) { return static_cast<std::uint32_t>(std::hash<std::string_view>()(name)); }

}  // namespace

name_table::place name_table::add(std::string_view name) {
  if (2 * size() >= slots_.size()) grow();
  const std::uint32_t hash = hash_of(name);
  slot& found = slots_[slot_for(name, hash)];
  const bool is_new = found.count == 0;
  if (is_new) {
    starts_.push_back(text_.append(name).size());
    found = {hash, static_cast<std::uint32_t>(size())};
  }
  return {found.count - std::size_t{1}, is_new};
}

std::optional<std::size_t> name_table::find(std::string_view name) const {
  const std::size_t count = slots_[slot_for(name, hash_of(name))].count;
  return count == 0 ? std::nullopt : std::optional(count - 1);
}

std::size_t name_table::slot_for(std::string_view name, std::uint32_t hash) const {
  for (std::size_t index = hash;; ++index) {
    index &= slots_.size() - 1;
    const auto [stored_hash, count] = slots_[index];
    if (count == 0) return index;
    if (stored_hash == hash && text_.compare(starts_[count - 1], starts_[count] - starts_[count - 1], name) == 0)
      return index;
  }
}

void name_table::grow() {
  for (const slot& moved : std::exchange(slots_, std::vector<slot>(2 * slots_.size()))) {
    if (moved.count == 0) continue;
    std::size_t index = moved.hash & (slots_.size() - 1);
    while (slots_[index].count != 0) index = (index + 1) & (slots_.size() - 1);
    slots_[index] = moved;
  }
}

}  // namespace kernelscope
