#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

namespace kernelscope {

inline constexpr int max_rank = 8;

/// A shape, strides, an index or an order of axes: up to `max_rank` 64-bit integers, held by value.
class dims {
 public:
  constexpr dims() = default;

  /// From integers of any types, so that `{batch, sizeof_row}` needs no casts.
  template <class... Integers,
            std::enable_if_t<(sizeof...(Integers) > 0) && (std::is_integral_v<Integers> && ...), int> = 0>
  constexpr dims(Integers... values) : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(Integers)) {
    static_assert(sizeof...(Integers) <= max_rank, "kernelscope: a tensor has at most 8 axes");
  }

  /// From a container of integers, such as `std::vector<int>` or a PyTorch tensor's `sizes()`.
  template <
      class Range,
      std::enable_if_t<std::is_integral_v<std::decay_t<decltype(*std::declval<const Range&>().begin())>>, int> = 0>
  dims(const Range& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr std::int64_t& operator[](int axis) { return values_[axis]; }
  constexpr std::int64_t operator[](int axis) const { return values_[axis]; }
  constexpr const std::int64_t* begin() const { return values_; }
  constexpr const std::int64_t* end() const { return values_ + size_; }

  /// Throws past `max_rank`.
  void push_back(std::int64_t value);

  friend constexpr bool operator==(const dims& a, const dims& b) {
    if (a.size_ != b.size_) return false;
    for (int axis = 0; axis < a.size_; ++axis) {
      if (a[axis] != b[axis]) return false;
    }
    return true;
  }
  friend constexpr bool operator!=(const dims& a, const dims& b) { return !(a == b); }

 private:
  std::int64_t values_[max_rank] = {};
  int size_ = 0;
};

/// "[2, 3, 4]".
std::string to_string(const dims& values);

}  // namespace kernelscope
