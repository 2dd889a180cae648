#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/name_table.hpp"

namespace kernelscope::diagnose::match {

/// One use of a name. Names go by number, from 0 and without gaps.
struct name_repeat {
  std::size_t name = 0;
  std::int64_t step = 0, occurrence = 0;
};

/// A value for each use of each name. Most names come once, and those need no hashing. A reference lasts until the next
/// call.
template <class Value>
class repeat_map {
 public:
  Value& operator[](const name_repeat& use) {
    if (use.step != 0 || use.occurrence != 0) return later_[{reinterpret_cast<const char*>(&use), sizeof use}];
    if (use.name >= first_.size()) first_.resize(use.name + 1);
    return first_[use.name];
  }

 private:
  std::vector<Value> first_;
  name_map<Value> later_;
};

}  // namespace kernelscope::diagnose::match
