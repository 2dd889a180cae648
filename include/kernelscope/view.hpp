#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kernelscope/dims.hpp"
#include "kernelscope/dtype.hpp"
#include "kernelscope/dtype_of.hpp"

namespace kernelscope {

/// Where a tensor's memory is. By default an operation asks the driver about the pointer when it runs.
class device {
 public:
  constexpr device() = default;
  /// Ordinary memory that no stream is writing.
  static constexpr device host() { return device(host_index); }
  static constexpr device gpu(int index) { return device(index); }

  constexpr bool is_known() const { return index_ != unknown_index; }
  constexpr bool is_host() const { return index_ == host_index; }
  constexpr bool is_gpu() const { return index_ >= 0; }
  /// The runtime's number for a GPU; negative otherwise.
  constexpr int index() const { return index_; }

  friend constexpr bool operator==(device a, device b) { return a.index_ == b.index_; }
  friend constexpr bool operator!=(device a, device b) { return a.index_ != b.index_; }

 private:
  static constexpr int host_index = -1;
  static constexpr int unknown_index = -2;
  constexpr explicit device(int index) : index_(index) {}
  int index_ = unknown_index;
};

/// A non-owning, trivially copyable description of a tensor. Make one with `view`.
///
/// Strides count elements and may be zero or negative. Elements under a byte are packed from the low bit up, and the
/// first starts `bit_offset()` bits into `data()`. An axis may be given as a negative number, counting from the end.
class tensor_view {
 public:
  static constexpr int max_axis_name = 15;

  /// A tensor with no elements.
  tensor_view() = default;
  /// Throws for a negative length, a size past 2^56 elements, or a null pointer to elements.
  tensor_view(const void* data, dtype type, const dims& shape);
  tensor_view(const void* data, dtype type, const dims& shape, const dims& strides, int bit_offset = 0);

  const void* data() const { return data_; }
  dtype type() const { return type_; }
  int rank() const { return shape_.size(); }
  const dims& shape() const { return shape_; }
  const dims& strides() const { return strides_; }
  int bit_offset() const { return bit_offset_; }
  kernelscope::device device() const { return device_; }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  /// The bytes that the elements fill once packed.
  std::int64_t size_bytes() const { return (size_ * info(type_).bits + 7) / 8; }
  /// Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const;
  /// Whether the view came from a pointer to non-const. Operations that write refuse other views.
  bool is_writable() const { return writable_; }

  /// Empty for an axis without a name. The text lives in this view.
  std::string_view axis_name(int axis) const;
  /// The number of the axis with this name.
  int axis(std::string_view name) const;

  /// Every `step`-th position of [begin, end) along an axis. Throws outside 0 <= begin <= end <= length.
  [[nodiscard]] tensor_view slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  /// One position along an axis, which is dropped.
  [[nodiscard]] tensor_view select(int axis, std::int64_t index) const;
  /// Axis `i` of the result is axis `order[i]` of this view.
  [[nodiscard]] tensor_view permute(const dims& order) const;
  [[nodiscard]] tensor_view transpose(int axis_a, int axis_b) const;
  /// The same elements in another shape, without names. Throws if the strides cannot express it.
  [[nodiscard]] tensor_view reshape(const dims& shape) const;
  /// One name for each axis.
  [[nodiscard]] tensor_view named(std::initializer_list<std::string_view> names) const;
  [[nodiscard]] tensor_view named(int axis, std::string_view name) const;

  /// States where the memory is, which saves the driver query.
  [[nodiscard]] tensor_view on(kernelscope::device where) const {
    tensor_view result = *this;
    result.device_ = where;
    return result;
  }
  [[nodiscard]] tensor_view writable(bool allowed = true) const {
    tensor_view result = *this;
    result.writable_ = allowed;
    return result;
  }

 private:
  int checked_axis(const char* operation, int axis) const;
  void advance(std::int64_t elements);

  const void* data_ = nullptr;
  dims shape_{0};
  dims strides_{1};
  std::int64_t size_ = 0;
  kernelscope::device device_;
  dtype type_ = dtype::f32;
  std::uint8_t bit_offset_ = 0;
  bool writable_ = false;
  char names_[max_rank][max_axis_name + 1] = {};
};

/// Untyped memory, or packed elements under a byte.
template <class T>
tensor_view view(T* data, dtype type, const dims& shape) {
  return tensor_view(data, type, shape).writable(!std::is_const_v<T>);
}

template <class T>
tensor_view view(T* data, dtype type, const dims& shape, const dims& strides) {
  return tensor_view(data, type, shape, strides).writable(!std::is_const_v<T>);
}

/// The dtype comes from the pointer's type.
template <class T>
tensor_view view(T* data, const dims& shape) {
  static_assert(detail::has_dtype<T>, "kernelscope: no dtype for this element type; pass one, or specialise dtype_of");
  return view(data, dtype_of_v<T>, shape);
}

template <class T>
tensor_view view(T* data, const dims& shape, const dims& strides) {
  static_assert(detail::has_dtype<T>, "kernelscope: no dtype for this element type; pass one, or specialise dtype_of");
  return view(data, dtype_of_v<T>, shape, strides);
}

/// All of a `std::vector`, `std::array` or `std::span`, as one axis.
template <class Container>
auto view(Container& elements) -> decltype(elements.begin(), view(elements.data(), dims{elements.size()})) {
  return view(elements.data(), dims{elements.size()});
}

/// Anything shaped like a strided `std::mdspan`.
template <class Mdspan, class = decltype(std::declval<const Mdspan&>().data_handle())>
tensor_view view(const Mdspan& span) {
  dims shape, strides;
  if constexpr (Mdspan::rank() > 0) {
    for (decltype(Mdspan::rank()) axis = 0; axis < Mdspan::rank(); ++axis) {
      shape.push_back(static_cast<std::int64_t>(span.extent(axis)));
      strides.push_back(static_cast<std::int64_t>(span.stride(axis)));
    }
  }
  return view(span.data_handle(), shape, strides);
}

}  // namespace kernelscope
