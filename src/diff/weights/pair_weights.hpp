#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diff/align/pairing.hpp"
#include "diff/weights/gguf_layout.hpp"

namespace kernelscope::diagnose::weights {

/// Some positions along one axis of a tensor. By default, the whole tensor.
struct weight_slice {
  std::optional<int> axis;
  std::int64_t begin = 0, end = 0;

  dims shape_of(dims whole) const {
    if (axis) whole[*axis] = end - begin;
    return whole;
  }
  tensor_view of(const tensor_view& whole) const { return axis ? whole.slice(*axis, begin, end) : whole; }
};

/// A checkpoint's weight and its counterpart. `read` gives both as a GGUF file lays them out, if one side is such.
struct weight_pair : tensor_pair {
  /// Which part of the checkpoint's tensor is compared, and what is done to it first.
  weight_slice slice;
  stored_form form;
  /// Whether a conversion may rightly change it in a way that is not known.
  bool form_is_unknown = false;
  /// That part, before anything is done to it. Empty unless the other side is GGUF.
  std::function<loaded_tensor()> read_original;
};

struct weight_pairing {
  /// Layer by layer.
  std::vector<weight_pair> pairs;
  std::vector<std::string> only_in_reference, only_in_run, partly_compared, notes;
};

/// Pairs the weights of two checkpoints: by GGUF's names and layouts if one side is GGUF, and what is left as `diff`
/// pairs any tensors. With a map, GGUF's names are not used.
class paired_weights : public weight_pairing {
 public:
  paired_weights(const tensor_set& reference, const tensor_set& run, const pairing_options& options);
  paired_weights(const paired_weights&) = delete;
  paired_weights& operator=(const paired_weights&) = delete;

  const tensor_set& reference() const { return reference_; }
  const tensor_set& run() const { return run_; }

 private:
  void pair_by_gguf_names();
  void pair_the_rest(const pairing_options& options);

  /// The pairs point into these.
  tensor_set reference_, run_, reference_rest_, run_rest_;
};

}  // namespace kernelscope::diagnose::weights
