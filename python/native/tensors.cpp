// The module itself, views of other libraries' memory, and the operations on them.

#include <nanobind/ndarray.h>

#include "binding.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/compare.hpp"
#include "kernelscope/print.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::python {

nb::object plain(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

std::string bytes_of(const nb::str& text) {
  const auto encoded = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!encoded.is_valid()) throw nb::python_error();
  return {encoded.c_str(), encoded.size()};
}

nb::object plain(const dims& values) { return plain(std::vector<std::int64_t>(values.begin(), values.end())); }

nb::object plain(scalar value) {
  if (value.type == dtype::u64) return nb::cast(value.code);
  if (value.type == dtype::i64) return nb::cast(static_cast<std::int64_t>(value.code));
  const double number = value;
  return is_floating(value.type) ? nb::cast(number) : nb::cast(static_cast<std::int64_t>(number));
}

nb::object fields(std::initializer_list<field> all) {
  nb::dict result;
  for (const field& each : all) result[each.name] = each.value;
  return result;
}

namespace {

using numbers = std::vector<std::int64_t>;

/// DLPack's DLManagedTensorVersioned.
struct versioned_tensor {
  std::uint32_t major, minor;
  void* context;
  void (*deleter)(versioned_tensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// The capsule is read and not consumed, so the memory lives as long as the capsule does.
nb::object read_dlpack(const nb::capsule& capsule) {
  constexpr std::uint64_t padded_flag = 1U << 2;
  const auto* tensor = static_cast<const nb::dlpack::dltensor*>(capsule.data());
  bool padded = false;
  const std::string name = capsule.name() == nullptr ? "" : capsule.name();
  if (name == "dltensor_versioned") {
    const auto* managed = static_cast<const versioned_tensor*>(capsule.data());
    if (managed->major != 1) fail("view", "the tensor comes in DLPack {}; expected version 1", managed->major);
    tensor = &managed->tensor;
    padded = (managed->flags & padded_flag) != 0;
  } else if (name != "dltensor") {
    fail("view", "__dlpack__ gave a capsule named \"{}\"; expected an unused DLPack tensor", printable(name));
  }
  std::optional<numbers> strides;
  if (tensor->strides != nullptr) strides.emplace(tensor->strides, tensor->strides + tensor->ndim);
  return fields({{"address", reinterpret_cast<std::uintptr_t>(tensor->data) + tensor->byte_offset},
                 {"device_type", tensor->device.device_type},
                 {"device_id", tensor->device.device_id},
                 {"code", tensor->dtype.code},
                 {"bits", tensor->dtype.bits},
                 {"lanes", tensor->dtype.lanes},
                 {"padded", padded},
                 {"shape", numbers(tensor->shape, tensor->shape + tensor->ndim)},
                 {"strides", strides}});
}

void make_view(tensor_view* self, std::uintptr_t address, const std::string& type, const numbers& shape,
               const numbers& strides, std::optional<int> gpu) {
  if (shape.size() > max_rank) fail("view", "the tensor has {} axes; the limit is {}", shape.size(), max_rank);
  const tensor_view made(reinterpret_cast<const void*>(address), parse_dtype(type), shape, strides);
  new (self) tensor_view(made.on(gpu ? device::gpu(*gpu) : device::host()));
}

tensor_view with_names(tensor_view tensor, const std::vector<std::string>& names) {
  if (static_cast<int>(names.size()) != tensor.rank()) {
    fail("axes", "{} for shape {}; expected one for each axis", counted(static_cast<int>(names.size()), "name"),
         to_string(tensor.shape()));
  }
  for (int axis = 0; axis < tensor.rank(); ++axis) tensor = tensor.named(axis, names[axis]);
  return tensor;
}

nb::object summary_fields(const tensor_view& tensor, std::uintptr_t on) {
  const summary s = without_gil([&] { return summarize(tensor, stream_at(on)); });
  const auto place = [&](const dims& index) { return s.finite_count > 0 ? plain(index) : nb::none(); };
  return fields({{"_text", to_string(s)},
                 {"dtype", s.type},
                 {"shape", s.shape},
                 {"count", s.count},
                 {"finite_count", s.finite_count},
                 {"nan_count", s.nan_count},
                 {"inf_count", s.inf_count},
                 {"zero_count", s.zero_count},
                 {"min", s.min},
                 {"max", s.max},
                 {"min_index", place(s.min_index)},
                 {"max_index", place(s.max_index)},
                 {"mean", s.mean},
                 {"stddev", s.stddev},
                 {"sum", s.sum},
                 {"sum_of_squares", s.sum_of_squares}});
}

nb::object element_fields(const worst_element& element, bool is_set) {
  if (!is_set) return nb::none();
  return fields(
      {{"error", element.error}, {"index", element.index}, {"reference", element.reference}, {"run", element.run}});
}

nb::object comparison_fields(const comparison& c) {
  const bool differs = c.max_absolute.error != 0;
  return fields({{"_text", to_string(c)},
                 {"ok", c.ok()},
                 {"reference_dtype", c.reference_type},
                 {"run_dtype", c.run_type},
                 {"shape", c.shape},
                 {"count", c.count},
                 {"mismatch_count", c.mismatch_count},
                 {"nonfinite_count", c.nonfinite_count},
                 {"unwritten_count", c.unwritten_count},
                 {"first_mismatch", element_fields(c.first_mismatch, c.mismatch_count > 0)},
                 {"max_absolute", element_fields(c.max_absolute, differs)},
                 {"max_relative", element_fields(c.max_relative, differs)},
                 {"max_ulp", element_fields(c.max_ulp, differs)},
                 {"mse", c.mse},
                 {"relative_l2", c.relative_l2},
                 {"cosine", c.cosine},
                 {"rtol", c.rtol},
                 {"atol", c.atol},
                 {"relative_l2_limit", c.relative_l2_limit}});
}

comparison compare_views(const tensor_view& reference, const tensor_view& run, std::optional<double> rtol,
                         std::optional<double> atol, bool equal_nan, const std::optional<std::string>& arithmetic,
                         std::uintptr_t on) {
  tolerance limits{rtol, atol, equal_nan, std::nullopt};
  if (arithmetic) limits.arithmetic = parse_dtype(*arithmetic);
  return without_gil([&] { return compare(reference, run, limits, stream_at(on)); });
}

nb::object tensor_text(const tensor_view& tensor, const std::string& slice, bool row_sums, int notation_number,
                       std::optional<int> digits, std::int64_t threshold, int edge_items, int line_width,
                       std::uintptr_t on) {
  const print_options options{.slice = slice,
                              .row_sums = row_sums,
                              .notation = static_cast<notation>(notation_number),
                              .digits = digits,
                              .threshold = threshold,
                              .edge_items = edge_items,
                              .line_width = line_width};
  return plain(without_gil([&] { return to_string(tensor, options, stream_at(on)); }));
}

void bind_error(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc("kernelscope.Error", "Says what could not be done, and why.",
                                             PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* error_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const error& problem) {
      PyErr_SetString(static_cast<PyObject*>(error_type), printable(problem.what()).c_str());
    }
  };
  nb::register_exception_translator(translate, type);
}

}  // namespace
}  // namespace kernelscope::python

NB_MODULE(_core, module) {
  using namespace kernelscope;
  using namespace kernelscope::python;
  // Objects that a daemon thread or a notebook's history still holds at exit are no leak worth a report.
  nb::set_leak_warnings(false);
  module.attr("version") = KS_VERSION;
  bind_error(module);

  nb::class_<tensor_view>(module, "View")
      .def("__init__", make_view)
      .def("named", with_names)
      .def_prop_ro("dtype", [](const tensor_view& tensor) { return plain(tensor.type()); })
      .def_prop_ro("shape", [](const tensor_view& tensor) { return plain(tensor.shape()); });
  nb::class_<comparison>(module, "Comparison").def("ok", &comparison::ok).def("fields", comparison_fields);

  module.def("dtype_bits", [](const std::string& name) { return info(parse_dtype(name)).bits; });
  module.def("printable", [](const nb::str& text) { return printable(bytes_of(text)); });
  module.def("read_dlpack", read_dlpack);
  module.def("summarize", summary_fields);
  module.def("compare", compare_views);
  module.def("to_string", tensor_text);
  bind_check(module);
  bind_files(module);
  bind_machine(module);
  bind_replay(module);
  bind_weights(module);
}
