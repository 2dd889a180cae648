// Checking a kernel whose calls are made in Python.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "binding.hpp"
#include "kernelscope/check_subject.hpp"

namespace kernelscope::python {
namespace {

using detail::held_view;
using detail::subject_answer;

/// The GIL is held throughout a check, so an owner may be dropped anywhere.
held_view hold_owner(const tensor_view& values, const nb::object& owner) {
  return {values, std::make_shared<nb::object>(owner)};
}

/// As `Placed` in _check_tensors.py.
nb::object placed(const held_view& held) {
  if (!held.owner) return nb::none();
  const tensor_view& values = held.view;
  return nb::make_tuple(*static_cast<const nb::object*>(held.owner.get()),
                        reinterpret_cast<std::uintptr_t>(values.data()), plain(values.type()), plain(values.shape()),
                        plain(values.strides()));
}

/// From an `Answer` of _check_tensors.py.
subject_answer answer_from(const nb::object& answer) {
  using described = std::tuple<tensor_view, nb::object, std::string, int, bool>;
  subject_answer result;
  for (const auto& [values, owner, name, place, is_written] :
       nb::cast<std::vector<described>>(answer.attr("tensors"))) {
    result.tensors.push_back({hold_owner(values, owner), name, place, is_written});
  }
  if (const nb::object refusal = answer.attr("refusal"); !refusal.is_none())
    result.refusal = bytes_of(nb::str(refusal));
  result.other_arguments = bytes_of(nb::str(answer.attr("other_arguments")));
  return result;
}

class python_subject : public detail::kernel_subject {
 public:
  explicit python_subject(nb::object self) : self_(std::move(self)) {}

  subject_answer make_inputs(const kernel_sizes& sizes, std::uint64_t seed) override {
    return answer_from(self_.attr("make_inputs")(sizes.values, seed));
  }

  held_view allocate(std::int64_t bytes, device where) override {
    const nb::object memory =
        self_.attr("allocate")(bytes, where.is_gpu() ? std::optional(where.index()) : std::nullopt);
    auto* const start = reinterpret_cast<unsigned char*>(nb::cast<std::uintptr_t>(memory.attr("data_ptr")()));
    return hold_owner(view(start, {bytes}).on(where), memory);
  }

  subject_answer call_kernel(const std::vector<held_view>& tensors, stream on,
                             const detail::allocation_guard& guard) override {
    const auto guard_in_python = [&](const tensor_view& allocated, bool keeps) {
      return placed(guard(allocated, keeps));
    };
    return answer_from(self_.attr("call_kernel")(tuple_of(tensors, placed),
                                                 reinterpret_cast<std::uintptr_t>(on.handle()),
                                                 guard ? nb::cpp_function(guard_in_python) : nb::none()));
  }

  subject_answer call_reference(const std::vector<held_view>& tensors) override {
    return answer_from(self_.attr("call_reference")(tuple_of(tensors, placed)));
  }

  bool has_host_f64_reference() const override { return false; }
  stream side_stream() override { return stream_at(nb::cast<std::uintptr_t>(self_.attr("side_stream")())); }
  std::string why_no_graph() override { return nb::cast<std::string>(self_.attr("why_no_graph")()); }

  std::unique_ptr<kernel_subject> backward(std::string& why_not) override {
    nb::object found = self_.attr("backward")();
    if (!nb::isinstance<nb::str>(found)) return std::make_unique<python_subject>(std::move(found));
    why_not = bytes_of(nb::str(found));
    return nullptr;
  }

 private:
  nb::object self_;
};

std::vector<kernel_size> sizes_from(const nb::dict& given) {
  std::vector<kernel_size> sizes;
  for (const auto& [name, value] : given) {
    const bool is_free = nb::isinstance<nb::int_>(value);
    kernel_size& size = sizes.emplace_back(bytes_of(nb::str(name)), is_free ? nb::cast<std::int64_t>(value) : 0);
    size.is_free = is_free;
    if (!is_free) size.choices = nb::cast<std::vector<std::int64_t>>(value);
  }
  return sizes;
}

nb::object check_python_kernel(const nb::object& self, const nb::dict& sizes, std::uintptr_t on,
                               std::vector<std::string> skip, std::vector<int> fixed, std::string batch,
                               std::map<int, int> in_place, bool large_offsets, std::string precision,
                               std::uint64_t seed, double seconds, std::string only) {
  const kernel_check_options options{.on = stream_at(on),
                                     .skip = std::move(skip),
                                     .fixed = std::move(fixed),
                                     .batch = std::move(batch),
                                     .in_place = std::move(in_place),
                                     .large_offsets = large_offsets,
                                     .precision = std::move(precision),
                                     .seed = seed,
                                     .seconds = seconds,
                                     .only = std::move(only)};
  python_subject subject(self);
  const kernel_check result = detail::check_subject(subject, sizes_from(sizes), options);
  const auto case_fields = [](const kernel_case& each) {
    return fields({{"name", each.name}, {"kind", each.kind}, {"outcome", each.outcome}, {"reason", each.reason}});
  };
  return fields({{"_text", detail::check_text(result)},
                 {"failing", result.failure ? plain(result.failure->smallest) : nb::none()},
                 {"cases", tuple_of(result.cases, case_fields)},
                 {"sensitivity", result.sensitivity},
                 {"notes", result.notes},
                 {"seconds", result.seconds}});
}

}  // namespace

void bind_check(nb::module_& module) {
  module.def("check_kernel", check_python_kernel);
  module.def("could_be_rounding", [](const comparison& failed, const tensor_view& expected, std::uintptr_t on) {
    return without_gil([&] { return detail::could_be_rounding(failed, expected, stream_at(on)); });
  });
  module.def(
      "why_baseline_does_not_excuse", [](const comparison& failed, const tensor_view& actual,
                                         const tensor_view& expected, const tensor_view& baseline, std::uintptr_t on) {
        return without_gil(
            [&] { return detail::why_baseline_does_not_excuse(failed, actual, expected, baseline, stream_at(on)); });
      });
}

}  // namespace kernelscope::python
