#include "kernelscope/load.hpp"

#include "io/safetensors.hpp"

namespace kernelscope {

tensor_set load(const std::string& path, const load_options&) { return io::load_safetensors(path); }

}  // namespace kernelscope
