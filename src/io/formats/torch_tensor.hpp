#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "io/formats/pickle.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {

/// Where the bytes of one of PyTorch's storages are.
struct torch_storage {
  source_ptr from;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// Whether a tensor lies in it, or something that was passed over on purpose.
  mutable bool is_accounted_for = false;
};

struct torch_archive {
  std::string path;
  /// By the key in their persistent ids.
  std::unordered_map<std::string_view, torch_storage> storages;
  bool big_endian = false;
  /// The user's word for NumPy arrays that do not state their dtype.
  std::optional<dtype> stated_type;
  /// NumPy's data lies inside the pickle. It is copied once, however often it is referred to.
  mutable std::unordered_map<const pickled*, source_ptr> copies;
};

/// From a tuple or a torch.Size.
dims parse_lengths(const pickled& value);

bool is_storage(const pickled& value);

/// What one element takes, from the class in a storage's persistent id.
std::uint64_t storage_element_bytes(const pickled& persistent_id);

/// The tensor, storage or NumPy array that a value describes; nothing if it is none of these. Throws `no_tensors` for a
/// kind of tensor that cannot be read.
std::optional<stored_array> as_array(const pickled& value, const torch_archive& archive);

}  // namespace kernelscope::io
