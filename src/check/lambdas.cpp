// A kernel and its reference as C++ functions.

#include "backend/events.hpp"
#include "backend/gpu.hpp"
#include "core/format.hpp"
#include "kernelscope/check_subject.hpp"
#include "kernelscope/fill.hpp"

namespace kernelscope {
namespace {

using detail::held_view;
using detail::subject_answer;

held_view hold(buffer owned) {
  const auto owner = std::make_shared<buffer>(std::move(owned));
  return {owner->view(), owner};
}

void fill_by_default(const tensor_view& values, std::uint64_t seed) {
  if (is_floating(values.type())) return fill_normal(values, 0, 1, seed);
  fill_uniform(values, 0, 1, seed);
}

template <class Job>
subject_answer answer_of(const Job& job) {
  try {
    return job();
  } catch (const std::exception& problem) {
    return {.refusal = problem.what()};
  }
}

class lambda_subject : public detail::kernel_subject {
 public:
  lambda_subject(const kernel_function& kernel, const kernel_function& reference, const kernel_inputs& inputs,
                 const kernel_check_options& options)
      : kernel_(kernel), reference_(reference), inputs_(inputs), options_(options) {}

  subject_answer make_inputs(const kernel_sizes& sizes, std::uint64_t seed) override {
    sizes_ = sizes;
    return answer_of([&] {
      subject_answer made;
      for (const kernel_tensor& each : inputs_(sizes)) {
        const int place = static_cast<int>(made.tensors.size());
        buffer values(memory::host, each.type, each.shape);
        (each.fill ? each.fill : fill_by_default)(values, seed * 31 + place);
        if (options_.where == memory::device) values = buffer(memory::device, values, {}, options_.on);
        made.tensors.push_back({hold(std::move(values)), formatted("argument {}", place), place, each.is_written});
      }
      return made;
    });
  }

  held_view allocate(std::int64_t bytes, device where) override {
    return hold(buffer(where.is_gpu() ? memory::device : memory::host, dtype::u8, {bytes}));
  }

  subject_answer call_kernel(const std::vector<held_view>& tensors, stream on,
                             const detail::allocation_guard& /*guard*/) override {
    return call(kernel_, tensors, on);
  }
  subject_answer call_reference(const std::vector<held_view>& tensors) override {
    return call(reference_, tensors, {});
  }
  bool has_host_f64_reference() const override { return true; }

  stream side_stream() override { return (side_ ? *side_ : side_.emplace()).get(); }
  std::string why_no_graph() override { return {}; }

  std::unique_ptr<kernel_subject> backward(std::string& why_not) override {
    why_not = "a backward pass in C++ is a kernel of its own";
    return nullptr;
  }

 private:
  subject_answer call(const kernel_function& function, const std::vector<held_view>& tensors, stream on) const {
    kernel_call arguments{sizes_, {}, on};
    for (const held_view& each : tensors) arguments.tensors.push_back(each.view);
    return answer_of([&] {
      function(arguments);
      return subject_answer{};
    });
  }

  const kernel_function &kernel_, &reference_;
  const kernel_inputs& inputs_;
  const kernel_check_options& options_;
  kernel_sizes sizes_;
  std::optional<gpu::private_stream> side_;
};

}  // namespace

kernel_check check_kernel(const kernel_function& kernel, const kernel_function& reference, const kernel_inputs& inputs,
                          const std::vector<kernel_size>& sizes, const kernel_check_options& options) {
  if (options.where == memory::pinned) fail("check_kernel", "where is pinned; expected host or device");
  if (options.where == memory::device) gpu::require_a_device("check_kernel");
  lambda_subject subject(kernel, reference, inputs, options);
  return detail::check_subject(subject, sizes, options);
}

}  // namespace kernelscope
