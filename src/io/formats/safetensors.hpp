#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// A JSON list of the tensors' names, in execution order.
inline constexpr char order_key[] = "kernelscope.order";

/// One file, with its `__metadata__` as the set's attributes. The order is taken from `order_key`, which is then left
/// out of the attributes. The file stays mapped or is mapped again as its tensors are read.
tensor_set load_safetensors(const std::string& path);

/// The format's name for a dtype; null for i4 and u4, which it lacks.
const char* safetensors_dtype(dtype type);

struct safetensors_entry {
  std::string name;
  dtype type = dtype::f32;
  dims shape;
};

/// Whether the format can hold the tensor as it is. It also needs elements under a byte to fill whole bytes.
bool fits_safetensors(dtype type, const dims& shape);

/// All that comes before the data, padded to a multiple of 8 bytes. The data must follow in the order of `entries`,
/// packed and with no gaps. Names must differ and be UTF-8. Throws for an entry that does not fit, for one named
/// `__metadata__`, and past the format's limit of 10^8 bytes.
std::string safetensors_header(const std::vector<safetensors_entry>& entries,
                               const std::map<std::string, std::string>& metadata);

}  // namespace kernelscope::io
