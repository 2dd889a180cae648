#pragma once

#include <optional>
#include <vector>

#include "backend/produce.hpp"
#include "check/cases.hpp"
#include "check/outcome.hpp"
#include "kernelscope/check_subject.hpp"

namespace kernelscope::checking {

using detail::held_view;
using detail::subject_answer;
using detail::subject_tensor;
/// A case's inputs, or the outputs of one side.
using tensor_list = std::vector<subject_tensor>;

/// What the typical case shows of one of the kernel's tensors.
struct tensor_role {
  enum class use : std::uint8_t {
    read,
    overwritten,  ///< An output whose first values the reference ignores.
    updated,      ///< An output that the reference reads too.
    scratch,      ///< The kernel may write it, and it is no output.
  };

  use is = use::read;
  bool is_written_by_reference = false;
  /// Whether it holds floats that rounding could have changed. Masks and counts do not.
  bool is_inexact = false;
  /// Whether other values may take the place of the given ones.
  bool may_vary = false;
  /// Values of one sign may be variances, probabilities or decays, which must not grow.
  bool may_grow = false;
  bool has_both_signs = false;
  /// An updated output of zeros would hide a kernel that ignores it.
  bool is_all_zeros = false;
  /// Whether its rows are whole vectors of 16 bytes at any of the sizes, so that no slice of rows is off that
  /// alignment.
  bool has_aligned_rows = false;
  double magnitude = 0;
};

/// The widest load of a GPU, and the alignment that its vendor's kernels take for granted in such rows.
inline constexpr std::int64_t vector_bytes = 16;

/// Two calls of a reference may work in another order, and in f32 inside.
inline constexpr double most_between_references = 1e-3;

enum class float_width : std::uint8_t { f64, f32, own };

/// What all cases of one kernel share.
class session {
 public:
  session(detail::kernel_subject& checked, const kernel_check_options& chosen, bool is_backward_pass)
      : subject(checked), options(chosen), on(chosen.on), enabled(chosen.skip), is_backward(is_backward_pass) {}

  held_view allocate(dtype type, const dims& shape, device place) const;
  /// Contiguous.
  held_view copy(const tensor_view& source, dtype type, device place) const;
  held_view copy(const tensor_view& source) const { return copy(source, source.type(), source.device()); }
  /// The operation reads tensors that are where the destination is.
  void write(const tensor_view& destination, const elementwise_op& elements) const;
  bool are_equal(const tensor_view& a, const tensor_view& b) const;
  bool have_equal_bits(const tensor_view& a, const tensor_view& b) const;

  /// Skips the case if the user's function throws.
  subject_answer make_inputs(const kernel_sizes& sizes, std::uint64_t seed) const;
  /// The dtype and the place in which the reference gets a tensor.
  dtype type_for_reference(dtype own, float_width width) const;
  device place_for_reference(const tensor_view& own) const;
  /// Copies, since the reference may write them.
  std::vector<held_view> for_reference(const tensor_list& inputs, float_width width) const;
  /// With the tensors that it writes as its first outputs.
  subject_answer call_reference(const tensor_list& inputs, const std::vector<held_view>& copies) const;
  /// In the widest precision. Skips the case if the reference throws.
  tensor_list expected_for(const tensor_list& inputs) const;

  /// What a side wrote and returned, in an order that is the same for both. There are `count` if the kernel's other
  /// written tensors can make up for results that it does not return.
  tensor_list outputs_of(const tensor_list& inputs, const std::vector<held_view>& passed, const tensor_list& returned,
                         std::size_t count = 0) const;

  /// The device's error, if the work on the stream has ended with one.
  std::optional<std::string> wait_for(stream which) const;
  /// Fails the case with that error.
  void wait_for_kernel(stream which) const;

  detail::kernel_subject& subject;
  const kernel_check_options& options;
  const stream on;
  const switches enabled;
  const bool is_backward;

  /// The names of the sizes that may have any value.
  std::vector<std::string> free_sizes;

  // The survey sets these.
  device where = device::host();
  float_width widest = float_width::f64;
  std::vector<tensor_role> roles;
  std::vector<std::string> names;
  /// Of each output.
  std::vector<double> magnitudes;
  /// Whether an element of the largest inputs reaches only a few results, so that no sum runs along their axes.
  bool is_local = false;
  bool expects_nan = false, expects_nonfinite = false;
};

/// Part of a tensor, or all of it in another shape.
inline held_view with_view(const held_view& whole, const tensor_view& part) { return {part, whole.owner}; }

/// With its first letter as a capital.
std::string as_sentence(std::string text);

}  // namespace kernelscope::checking
