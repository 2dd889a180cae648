#pragma once

#include <cstddef>
#include <vector>

#include "backend/gpu.hpp"
#include "kernelscope/error.hpp"

namespace kernelscope::gpu {

/// Memory for kernels on the current device, which grows as needed and then loses what it held.
class work_buffer {
 public:
  work_buffer() = default;
  ~work_buffer() { drop(); }
  work_buffer(const work_buffer&) = delete;
  work_buffer& operator=(const work_buffer&) = delete;

  template <class T>
  T* room_for(std::size_t count) {
    if (count * sizeof(T) > bytes_) grow(count * sizeof(T));
    return static_cast<T*>(data_);
  }

  /// Waits for the stream.
  template <class T>
  T* upload(const T* values, std::size_t count, stream on) {
    T* const room = room_for<T>(count);
    copy(room, values, count * sizeof(T), on);
    synchronize(on);
    return room;
  }

  /// Waits for the stream.
  template <class T>
  std::vector<T> download(std::size_t count, stream on) const {
    std::vector<T> values(count);
    copy(values.data(), data_, count * sizeof(T), on);
    synchronize(on);
    return values;
  }

 private:
  void drop() noexcept {
    if (data_ != nullptr) release(kind_, data_);
    data_ = nullptr;
    bytes_ = 0;
  }

  void grow(std::size_t bytes) {
    drop();
    try {
      kind_ = memory_kind::device;
      data_ = allocate(kind_, bytes);
    } catch (const error&) {
      // A framework's allocator may hold the whole card. Kernels reach pinned memory too, more slowly.
      kind_ = memory_kind::pinned;
      data_ = allocate(kind_, bytes);
    }
    bytes_ = bytes;
  }

  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  memory_kind kind_ = memory_kind::device;
};

}  // namespace kernelscope::gpu
