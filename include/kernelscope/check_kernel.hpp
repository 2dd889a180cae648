#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernelscope/buffer.hpp"
#include "kernelscope/diff.hpp"
#include "kernelscope/error.hpp"

namespace kernelscope {

/// `{"rows", 64}` may have any value, and 64 is typical. `{"head", {64, 128}}` may have only those.
struct kernel_size {
  kernel_size(std::string size_name, std::int64_t typical) : name(std::move(size_name)), choices{typical} {}
  kernel_size(std::string size_name, std::initializer_list<std::int64_t> allowed)
      : name(std::move(size_name)), choices(allowed), is_free(false) {}

  std::string name;
  std::vector<std::int64_t> choices;
  bool is_free = true;
};

/// The value of each size in one case.
struct kernel_sizes {
  std::vector<std::pair<std::string, std::int64_t>> values;

  std::int64_t operator[](std::string_view name) const {
    for (const auto& [known, value] : values) {
      if (known == name) return value;
    }
    throw error("check_kernel", "no size is named \"" + std::string(name) + "\"");
  }
};

/// One argument of a kernel. Make it with `kernel_input` or `kernel_output`.
struct kernel_tensor {
  /// Fills a host tensor. The same seed must give the same values.
  using filler = std::function<void(const tensor_view&, std::uint64_t seed)>;

  dtype type = dtype::f32;
  dims shape;
  bool is_written = false;
  /// Without one, floats are normal with a deviation of 1, and integers are 0 or 1.
  filler fill;
};

inline kernel_tensor kernel_input(dtype type, const dims& shape, kernel_tensor::filler fill = {}) {
  return {type, shape, false, std::move(fill)};
}

/// The kernel may also read it, if the reference does.
inline kernel_tensor kernel_output(dtype type, const dims& shape, kernel_tensor::filler fill = {}) {
  return {type, shape, true, std::move(fill)};
}

/// What a kernel or its reference is called with. The reference gets contiguous host tensors, with all floats as f64.
struct kernel_call {
  kernel_sizes sizes;
  std::vector<tensor_view> tensors;
  stream on;

  /// Throws for a tensor with strides, so that a kernel which takes plain pointers is recorded as not supporting them.
  template <class T>
  T* data(std::size_t argument) const {
    const tensor_view& tensor = tensors.at(argument);
    const std::string name = "argument " + std::to_string(argument);
    if (!tensor.is_contiguous()) throw error("data", name + " is not contiguous");
    if constexpr (detail::has_dtype<T>) {
      if (dtype_of_v<T> != tensor.type()) throw error("data", name + " is " + info(tensor.type()).name);
    }
    return static_cast<T*>(const_cast<void*>(tensor.data()));
  }
};

struct kernel_check_options {
  /// Where the kernel's tensors are: `host` or `device`.
  memory where = memory::host;
  stream on{};
  /// The checks to leave out, by the name of a kind or of a variation.
  std::vector<std::string> skip{};
  /// The arguments whose values must stay as they are given.
  std::vector<int> fixed{};
  /// The size along which a row must have the same bits alone as within a batch.
  std::string batch{};
  /// For a written argument, the input with which it may share its memory.
  std::map<int, int> in_place{};
  /// Tries offsets past 2^31 elements, which needs that much memory.
  bool large_offsets = false;
  /// A format that the kernel rounds to on purpose, and that no argument has: tf32, bf16, fp8...
  std::string precision{};
  std::uint64_t seed = 0;
  /// No case starts after this. Shrinking a failure may take as long again.
  double seconds = 60;
  /// Runs this case alone, as a failure names it.
  std::string only{};
};

struct kernel_case {
  /// Its sizes and its variation, such as "m=33 n=1 large".
  std::string name;
  std::string kind;
  /// passed, failed, unsupported (the kernel refused it), skipped (it says nothing of the kernel) or not_reached.
  std::string outcome;
  std::string reason;
};

struct kernel_failure {
  /// values, guards, changed_inputs, outputs, crash, or nothing_checked.
  std::string fault;
  /// The case that first showed it, and the smallest that does. Give that to `only`.
  std::string found_in, smallest;
  /// What went wrong in the first, what the smallest shows, and what to do if the case is not one that matters.
  std::vector<std::string> sentences;
  /// The pattern of wrong values in the first.
  std::optional<explanation> how;
};

struct kernel_check {
  std::vector<kernel_case> cases;
  std::optional<kernel_failure> failure;
  /// The even relative error that would have failed the typical case, in its least sensitive output. 0 for integers.
  double sensitivity = 0;
  std::vector<std::string> notes;
  double seconds = 0;

  bool ok() const { return !failure && !cases.empty(); }
};

using kernel_function = std::function<void(const kernel_call&)>;
using kernel_inputs = std::function<std::vector<kernel_tensor>(const kernel_sizes&)>;

/// Tries a kernel on many sizes, layouts and values, against limits that are measured on its reference. An exception
/// from the kernel marks a case as unsupported. Throws if the options or the reference are of no use.
kernel_check check_kernel(const kernel_function& kernel, const kernel_function& reference, const kernel_inputs& inputs,
                          const std::vector<kernel_size>& sizes, const kernel_check_options& options = {});

/// What was tried; or what failed, how, and the line that reproduces it.
std::string to_string(const kernel_check& result);

/// Judges a result by the noise of a baseline: the reference as computed in the kernel's own precision. Returns what is
/// wrong, or nothing. A result that `compare` accepts is right without it.
std::string why_not_close(const tensor_view& actual, const tensor_view& expected, const tensor_view& baseline,
                          stream on = {});

}  // namespace kernelscope
