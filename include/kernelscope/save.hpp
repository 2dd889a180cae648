#pragma once

#include <string>
#include <vector>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

struct named_view {
  std::string name;
  tensor_view view;
};

/// Writes one tensor, from the host or a device, as the path's extension says: ".npy", or ".safetensors", where it is
/// named after the file. A dtype that the format lacks is widened, which changes no value.
///
/// It waits for the stream. The file appears, or replaces another, only once it is complete.
void save(const std::string& path, const tensor_view& tensor, stream on = {});

/// Writes a ".safetensors" file that records the tensors' order, for `diff` to follow.
void save(const std::string& path, const std::vector<named_view>& tensors, stream on = {});

}  // namespace kernelscope
