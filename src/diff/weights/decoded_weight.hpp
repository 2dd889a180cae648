#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/decode.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::diagnose::weights {

/// A contiguous copy in f32, to be changed.
class decoded_weight {
 public:
  explicit decoded_weight(const tensor_view& source)
      : values_(std::make_shared<std::vector<float>>(source.size())), shape_(source.shape()) {
    if (source.size() > 0) cpu::decode(collapse(source), 0, source.size(), values_->data());
  }

  std::span<float> values() const { return *values_; }
  loaded_tensor tensor() const { return {view(values_->data(), shape_).on(device::host()), values_}; }

 private:
  std::shared_ptr<std::vector<float>> values_;
  dims shape_;
};

}  // namespace kernelscope::diagnose::weights
