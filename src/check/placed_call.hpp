#pragma once

#include "check/guarded_tensor.hpp"
#include "check/values.hpp"

namespace kernelscope::checking {

/// The kernel's tensors in guarded memory, laid out as a case asks. Any step may throw the case's `outcome`.
class placed_call {
 public:
  /// The tensors start with the case's values.
  placed_call(const session& known, const test_case& which, const case_inputs& inputs);

  /// Enqueues new values for the tensors. Scratch memory keeps what the last call left in it.
  void refill(const tensor_list& values, stream on);
  /// Calls the kernel, and does not wait for it.
  void launch(stream on, bool guards_allocations);
  /// Waits, checks all that needs no reference, and returns copies of the outputs, each where its expected value is.
  tensor_list collect(stream on, const tensor_list& expected) const;

 private:
  void share_memory();
  held_view guard_allocation(const tensor_view& allocated, bool keeps_values);
  void check_memory() const;

  const session& known_;
  tensor_list values_;
  std::vector<guarded_tensor> arguments_, allocations_;
  /// The tensors that are in another one's memory, and those that another one overwrites.
  std::vector<bool> is_guest_, is_host_;
  std::vector<held_view> passed_;
  tensor_list returned_;
};

/// One call on the session's stream.
tensor_list call_once(const session& known, const test_case& which, const case_inputs& inputs,
                      const tensor_list& expected);

/// Ends the case if the kernel refused it or crashed the device.
void check_refusal(const session& known, const subject_answer& answer);

}  // namespace kernelscope::checking
