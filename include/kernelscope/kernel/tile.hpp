#pragma once

#include <cstddef>
#include <cstdint>

#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/kernel/value_text.hpp"

namespace kernelscope {
namespace detail {

inline constexpr int bank_count = 32, bank_bytes = 4;

enum class tile_problem : std::uint8_t { none, null_pointer, negative_size, bad_element_stride, bad_row_bytes };

/// All that is needed to print a tile but its values.
struct tile_shape {
  value_layout element;
  int rows = 0, columns = 0, last_row_columns = 0;
  /// In bytes. `address` is the low end of the first element's, for the banks.
  std::int64_t row_step = 0, column_step = 0;
  std::uint32_t address = 0;
  bool banks = false;
  tile_problem problem = tile_problem::none;

  KS_HOST_DEVICE int columns_in(int row) const { return row == rows - 1 ? last_row_columns : columns; }
  KS_HOST_DEVICE std::int64_t offset(int row, int column) const { return row * row_step + column * column_step; }
  KS_HOST_DEVICE std::int64_t count() const {
    return rows == 0 ? 0 : std::int64_t{rows - 1} * columns + last_row_columns;
  }
};

struct tile_fields {
  const unsigned char* data = nullptr;
  tile_shape shape;
};

}  // namespace detail

/// Rows and columns of numbers or vectors to print, in any memory that the printing thread can read.
class tile : public detail::tile_fields {
 public:
  /// Element (r, c) is `first[r * row_stride + c * element_stride]`.
  template <class T>
  KS_HOST_DEVICE tile(const volatile T* first, int rows, int columns, int row_stride, int element_stride = 1) {
    static_assert(detail::kind_of<T> == detail::value_kind::number || detail::kind_of<T> == detail::value_kind::vector,
                  "the elements of a tile must be numbers or vectors");
    constexpr auto size = static_cast<std::int64_t>(sizeof(T));
    constexpr detail::value_layout element = detail::layout_of<T>();
    data = reinterpret_cast<const unsigned char*>(const_cast<const T*>(first));
    shape = {element, rows, columns, columns, row_stride * size, element_stride * size};
    shape.address = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(first));
    if (first == nullptr) refuse(detail::tile_problem::null_pointer);
    if (rows < 0 || columns < 0) refuse(detail::tile_problem::negative_size);
  }

  template <class T>
  KS_HOST_DEVICE tile(const volatile T* first, int rows, int columns) : tile(first, rows, columns, columns) {}

  template <class T, int Rows, int Columns>
  KS_HOST_DEVICE tile(const T (&array)[Rows][Columns]) : tile(&array[0][0], Rows, Columns) {}

  template <class T, int Count, std::enable_if_t<!std::is_array_v<T>, int> = 0>
  KS_HOST_DEVICE tile(const T (&array)[Count]) : tile(flat(&array[0], Count)) {}

  /// Memory as it lies: `count` elements cut into rows, of which every `element_stride`-th in a row is shown. The
  /// default row spans the banks once.
  template <class T>
  KS_HOST_DEVICE static tile flat(const volatile T* first, int count, int element_stride = 1,
                                  int bytes_per_row = round_up(detail::bank_count * detail::bank_bytes,
                                                               int{sizeof(T)})) {
    const int per_row = bytes_per_row / int{sizeof(T)};
    tile result(first, 0, 0);
    if (count < 0) return result.refuse(detail::tile_problem::negative_size);
    if (element_stride < 1) return result.refuse(detail::tile_problem::bad_element_stride);
    if (per_row < 1 || bytes_per_row % sizeof(T) != 0) return result.refuse(detail::tile_problem::bad_row_bytes);
    const int rows = ceil_div(count, per_row);
    result = tile(first, rows, ceil_div(count < per_row ? count : per_row, element_stride), per_row, element_stride);
    if (result.shape.rows > 0) result.shape.last_row_columns = ceil_div(count - (rows - 1) * per_row, element_stride);
    return result;
  }

  /// Marks each value with the shared-memory bank of its first byte.
  KS_HOST_DEVICE tile with_banks() const {
    tile result = *this;
    result.shape.banks = true;
    return result;
  }

 private:
  /// A kernel cannot throw, so the mistake is printed in place of the values.
  KS_HOST_DEVICE tile& refuse(detail::tile_problem problem) {
    shape.problem = problem;
    shape.rows = 0;
    return *this;
  }
};

namespace detail {

KS_HOST_DEVICE constexpr const char* expectation(tile_problem problem) {
  if (problem == tile_problem::null_pointer) return "expected a pointer that is not null";
  if (problem == tile_problem::negative_size) return "expected sizes that are not negative";
  if (problem == tile_problem::bad_element_stride) return "expected an element stride of 1 or more";
  return "expected bytes per row that are a positive multiple of the element's size";
}

template <class Sink>
KS_HOST_DEVICE void put_origin(Sink& sink, std::uint64_t block, int thread) {
  put(sink, "[block ");
  put_count(sink, block);
  put(sink, " thread ");
  put_count(sink, thread);
  put(sink, "] ");
}

/// The rest of the heading, and the rows. `packed` says that `data` holds only the elements shown, one after another.
template <class Sink>
KS_HOST_DEVICE __attribute__((noinline)) void put_tile(Sink& sink, const tile_shape& shape, const unsigned char* data,
                                                       bool packed) {
  if (shape.problem != tile_problem::none) {
    put(sink, ": bad tile: ");
    put(sink, expectation(shape.problem));
    return put(sink, '\n');
  }
  put(sink, ": ");
  put_count(sink, shape.rows);
  put(sink, " x ");
  put_count(sink, shape.columns);
  put(sink, ' ');
  put(sink, info(shape.element.type).name);
  put(sink, shape.banks ? ", as value@bank\n" : "\n");

  const auto element = [&](int row, int column) {
    return data + (packed ? (std::int64_t{row} * shape.columns + column) * stored_bytes(shape.element)
                          : shape.offset(row, column));
  };
  const auto length = [&](int row, int column) {
    counting_sink counter;
    put_value(counter, shape.element, element(row, column));
    return counter.size;
  };
  int width = 0;
  for (int row = 0; row < shape.rows; ++row) {
    for (int column = 0; column < shape.columns_in(row); ++column) width = kernelscope::max(width, length(row, column));
  }
  for (int row = 0; row < shape.rows; ++row) {
    put_count(sink, row, 2 + digit_count(shape.rows - 1));
    put(sink, ':');
    for (int column = 0; column < shape.columns_in(row); ++column) {
      put(sink, ' ', 1 + kernelscope::max(0, width - length(row, column)));
      put_value(sink, shape.element, element(row, column));
      if (!shape.banks) continue;
      const auto bank = static_cast<std::uint32_t>(shape.address + shape.offset(row, column)) / bank_bytes % bank_count;
      put(sink, bank < 10 ? "@0" : "@");
      put_count(sink, bank);
    }
    put(sink, '\n');
  }
}

}  // namespace detail
}  // namespace kernelscope
