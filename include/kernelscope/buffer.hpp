#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

/// Device memory is that of the current device. Every device can reach pinned memory.
enum class memory : std::uint8_t { host, pinned, device };

struct buffer_options {
  /// Fills the elements with a code that `compare` counts as never written. Otherwise they start undefined.
  bool poison = false;
  /// The size of a zone directly before the elements, and of another directly after them, for `check_guards`.
  std::size_t guard_bytes = 0;
  /// Of the first element. A power of two.
  std::size_t alignment = 256;

  /// Poison and guard zones, for the output of a kernel under test.
  static buffer_options checked() { return {true, 4096, 256}; }
};

/// Owns one contiguous tensor. It can be moved but not copied, and passes for its own view.
class buffer {
 public:
  /// No elements.
  buffer() = default;
  /// Writes any poison and guard zones on the stream, and waits for them.
  buffer(memory where, dtype type, const dims& shape, const buffer_options& options = {}, stream on = {});
  /// A contiguous copy of a tensor from anywhere, with its axis names. Waits for the stream.
  buffer(memory where, const tensor_view& source, const buffer_options& options = {}, stream on = {});

  buffer(buffer&& other) noexcept { *this = std::move(other); }
  buffer& operator=(buffer&& other) noexcept {
    block_ = std::move(other.block_);
    view_ = std::exchange(other.view_, {});
    return *this;
  }
  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;
  ~buffer() = default;

  /// Writable, and valid while the buffer lives.
  const tensor_view& view() const { return view_; }
  operator const tensor_view&() const { return view_; }

  void name_axis(int axis, std::string_view name) { view_ = view_.named(axis, name); }

  /// Throws if `T` has a dtype and it is another. Packed elements under a byte can be had as any type.
  template <class T = void>
  T* data() const {
    if constexpr (detail::has_dtype<T>) expect_type(dtype_of_v<T>);
    return static_cast<T*>(const_cast<void*>(view_.data()));
  }

  /// Waits for the stream. Throws if a guard zone was written, saying where, or if the buffer has none.
  void check_guards(stream on = {}) const;

 private:
  struct block;
  struct block_deleter {
    void operator()(block* owned) const noexcept;
  };

  void expect_type(dtype type) const;

  std::unique_ptr<block, block_deleter> block_;
  tensor_view view_;
};

}  // namespace kernelscope
