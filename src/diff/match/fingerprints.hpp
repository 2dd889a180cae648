#pragma once

#include <cstdint>
#include <vector>

#include "diff/layout/lazy_tensor.hpp"

namespace kernelscope::diagnose::match {

/// The signs of the differences between samples of a tensor. Rounding to bf16 flips about one in a hundred.
struct fingerprint {
  fingerprint(const stored_tensor& tensor, open_tensors& files);

  std::uint64_t size = 0, signs = 0;
};

/// Finds tensors that probably hold the same values in the same layout, in a time that hardly grows with their number.
class fingerprint_index {
 public:
  void add(const fingerprint& print, std::size_t index);
  /// Call it between `add` and `alike`.
  void sort();
  /// A few indices, which may repeat.
  std::vector<std::size_t> alike(const fingerprint& print) const;

 private:
  struct entry {
    std::uint64_t key = 0;
    std::size_t index = 0;
    std::uint64_t signs = 0;

    auto operator<=>(const entry&) const = default;
  };

  std::vector<entry> entries_;
};

}  // namespace kernelscope::diagnose::match
