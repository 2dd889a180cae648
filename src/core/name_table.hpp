#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kernelscope {

/// Numbers distinct names from 0, in the order in which they come. It is three arrays: with a name for each of 100,000
/// tensors, the nodes of a `std::unordered_map` outgrow the cache and scatter the heap.
class name_table {
 public:
  struct place {
    std::size_t number = 0;
    bool is_new = false;
  };

  /// Copies a name that is new.
  place add(std::string_view name);
  std::optional<std::size_t> find(std::string_view name) const;
  std::size_t size() const { return starts_.size() - 1; }

 private:
  struct slot {
    /// `count` is the name's number plus one, and 0 in an empty slot.
    std::uint32_t hash = 0, count = 0;
  };

  /// The slot that has the name, or the empty one that it would get.
  std::size_t slot_for(std::string_view name, std::uint32_t hash) const;
  void grow();

  std::string text_;
  std::vector<std::size_t> starts_{0};
  /// A power of two, and at most half full.
  std::vector<slot> slots_ = std::vector<slot>(16);
};

/// A value for each name. A reference to one lasts until the next name is added.
template <class Value>
class name_map {
 public:
  Value& operator[](std::string_view name) {
    const name_table::place found = names_.add(name);
    return found.is_new ? values_.emplace_back() : values_[found.number];
  }

  const Value* find(std::string_view name) const {
    const std::optional<std::size_t> number = names_.find(name);
    return number ? &values_[*number] : nullptr;
  }

 private:
  name_table names_;
  std::vector<Value> values_;
};

}  // namespace kernelscope
