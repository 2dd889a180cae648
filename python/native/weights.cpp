// Comparing a module's weights with a run's.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "binding.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/replay_weights.hpp"

namespace kernelscope::python {
namespace {

using detail::compared_weights;
using named_views = std::vector<std::pair<nb::str, tensor_view>>;

/// The package keeps the memory alive. A weight on a GPU is copied only while it is read.
loaded_tensor held_on_host(const tensor_view& weight) {
  if (!weight.device().is_gpu()) return {weight, nullptr};
  const auto bytes = std::make_shared<std::vector<char>>(weight.size_bytes());
  const tensor_view copy = view(bytes->data(), weight.type(), weight.shape()).on(device::host());
  convert(weight, copy);
  return {copy, bytes};
}

tensor_set set_of(const named_views& weights, const char* path) {
  tensor_set set{.path = path, .format = "module"};
  for (const auto& [name, weight] : weights) {
    const auto read = [held = weight] { return held_on_host(held); };
    set.tensors.push_back({.name = bytes_of(name), .type = weight.type(), .shape = weight.shape(), .read = read});
  }
  return set;
}

void compare(compared_weights* self, const named_views& reference, const std::variant<nb::str, named_views>& run,
             const std::vector<std::string>& precision) {
  const nb::str* const path = std::get_if<nb::str>(&run);
  const tensor_set ours = set_of(reference, "the reference");
  const tensor_set theirs = path != nullptr ? load(bytes_of(*path)) : set_of(std::get<named_views>(run), "the run");
  without_gil([&] { new (self) compared_weights(ours, theirs, {.precision = precision}); });
}

void read(const compared_weights& self, std::int64_t position, const tensor_view& weight) {
  without_gil([&] { self.read(position, weight.writable()); });
}

}  // namespace

void bind_weights(nb::module_& module) {
  nb::class_<compared_weights>(module, "ComparedWeights")
      .def("__init__", compare)
      .def("report", [](const compared_weights& self) { return report_fields(self.report()); })
      .def("has_values", &compared_weights::has_values)
      .def("read", read);
}

}  // namespace kernelscope::python
