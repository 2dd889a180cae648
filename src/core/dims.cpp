#include "kernelscope/dims.hpp"

#include "core/format.hpp"

namespace kernelscope {

void dims::push_back(std::int64_t value) {
  if (size_ == max_rank)
    fail("dims", "the rank is limited to {} axes, and {} has one more", max_rank, to_string(*this));
  values_[size_++] = value;
}

std::string to_string(const dims& values) {
  std::string text;
  for (const std::int64_t value : values) text += formatted("{}{}", text.empty() ? "" : ", ", value);
  return "[" + text + "]";
}

}  // namespace kernelscope
