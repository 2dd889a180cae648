#pragma once

// What the Python package and testing.hpp need for their checks. It is in `detail`, and may change in any release.

#include <memory>

#include "kernelscope/check_kernel.hpp"
#include "kernelscope/compare.hpp"

namespace kernelscope::detail {

struct held_view {
  tensor_view view;
  /// What the subject needs to make a tensor of its own from any view into the same memory.
  std::shared_ptr<void> owner;
};

struct subject_tensor {
  held_view values;
  /// For sentences: "argument 2", "the result".
  std::string name;
  /// Of an input, the argument that it is part of. Of a result, the input that it is, or -1.
  int place = -1;
  bool is_written = false;
};

struct subject_answer {
  std::vector<subject_tensor> tensors;
  /// The exception that the user's function ended with.
  std::optional<std::string> refusal{};
  /// Of inputs: a text that is equal if the arguments which are no tensors are.
  std::string other_arguments{};
};

/// Gives guarded memory in place of a tensor that the kernel has allocated, with its values or with poison.
using allocation_guard = std::function<held_view(const tensor_view& allocated, bool keeps_values)>;

/// A kernel and its reference in some language. Both are called with the tensors that they are given here, and with
/// the other arguments of the last inputs that were made.
class kernel_subject {
 public:
  virtual ~kernel_subject() = default;

  virtual subject_answer make_inputs(const kernel_sizes& sizes, std::uint64_t seed) = 0;
  /// At least one byte, as u8, aligned as the subject's own tensors are.
  virtual held_view allocate(std::int64_t bytes, device where) = 0;
  /// `guard` may be empty.
  virtual subject_answer call_kernel(const std::vector<held_view>& tensors, stream on,
                                     const allocation_guard& guard) = 0;
  virtual subject_answer call_reference(const std::vector<held_view>& tensors) = 0;
  /// Otherwise the reference takes its inputs where the kernel does, and perhaps in narrower dtypes.
  virtual bool has_host_f64_reference() const = 0;

  /// A stream that waits for no other.
  virtual stream side_stream() = 0;
  /// Why it is not safe to capture the kernel; empty if it is.
  virtual std::string why_no_graph() = 0;

  /// The backward pass as a kernel: its written inputs are the results' gradients, and it returns the inputs'. Null if
  /// there is none, and `why_not` is then set.
  virtual std::unique_ptr<kernel_subject> backward(std::string& why_not) = 0;
};

kernel_check check_subject(kernel_subject& subject, const std::vector<kernel_size>& sizes,
                           const kernel_check_options& options);

/// `to_string` without the line that reproduces a failure.
std::string check_text(const kernel_check& result);

/// For a comparison that failed its default limits: whether rounding could be the cause all the same.
bool could_be_rounding(const comparison& failed, const tensor_view& expected, stream on);

/// The same as `why_not_close`, for a comparison that has failed already.
std::string why_baseline_does_not_excuse(const comparison& failed, const tensor_view& actual,
                                         const tensor_view& expected, const tensor_view& baseline, stream on);

}  // namespace kernelscope::detail
