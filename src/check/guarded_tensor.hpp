#pragma once

#include "check/session.hpp"

namespace kernelscope::checking {

/// The strides that a variation gives a tensor, or nothing if it leaves them alone.
std::optional<dims> varied_strides(const tensor_view& given, variation id);

/// The tensor's own strides, if each element can be written through them. Otherwise dense ones.
dims usable_strides(const tensor_view& given);

/// A tensor with guard zones before and after it, and in the gaps between its elements.
class guarded_tensor {
 public:
  /// It has the dtype, the shape and the device of `like`. Its elements start undefined.
  guarded_tensor(const session& known, const tensor_view& like, const dims& strides, bool is_written,
                 std::int64_t offset_bytes = 0);

  const held_view& tensor() const { return tensor_; }
  void assign(const tensor_view& values, stream on) const;
  void poison(stream on) const;
  /// Where a guard zone was written, as in "past the end of NAME". Empty if none was.
  std::string damage(const std::string& name) const;

 private:
  /// A host copy of these bytes of the memory.
  std::vector<unsigned char> fetch(std::int64_t first, std::int64_t end) const;
  bool has_guarded_gaps() const;

  const session* known_;
  held_view memory_, tensor_;
  /// Of the elements, in bytes from the start of the memory.
  std::int64_t first_ = 0, end_ = 0;
  unsigned char mark_ = 0;
};

}  // namespace kernelscope::checking
