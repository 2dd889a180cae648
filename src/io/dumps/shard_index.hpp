#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.hpp"

namespace kernelscope::io {

inline bool is_index_path(std::string_view path) { return path.ends_with(".index.json"); }

/// From Hugging Face's *.index.json: each shard's path, relative to the index, and the tensors that it must hold.
std::map<std::string, std::vector<std::string>> parse_shard_index(const source& index);

}  // namespace kernelscope::io
