// Recording traces, loading files, and finding the fault in them.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <array>

#include "binding.hpp"
#include "core/layout.hpp"
#include "interruptible.hpp"
#include "kernelscope/detail/files.hpp"
#include "kernelscope/diff.hpp"
#include "kernelscope/load.hpp"
#include "kernelscope/trace.hpp"
#include "print/switches.hpp"

namespace kernelscope::python {
namespace {

using optional_text = std::optional<std::string>;
using optional_shape = std::optional<std::vector<std::int64_t>>;

/// The fields of `Lineage` in _record.py.
using lineage =
    std::tuple<nb::str, std::vector<std::pair<nb::str, int>>, std::vector<nb::str>, nb::str, nb::str, nb::str, int>;

void record(const nb::str& name, const tensor_view& tensor, std::uintptr_t on, std::int64_t rows,
            const tensor_view* rows_tensor, const std::string& precision, const nb::str& file, int line,
            const lineage& from) {
  const auto& [op, inputs, weights, mask, positions, model, parts] = from;
  const std::array texts = {bytes_of(op), bytes_of(mask), bytes_of(positions), bytes_of(model)};
  trace_details details{.precision = precision,
                        .op = texts[0],
                        .mask = texts[1],
                        .positions = texts[2],
                        .model = texts[3],
                        .parts = parts};
  for (const auto& [input, earlier] : inputs) details.inputs.emplace_back(bytes_of(input), earlier);
  for (const nb::str& weight : weights) details.weights.push_back(bytes_of(weight));
  if (rows_tensor != nullptr && rows_tensor->type() == dtype::i32) {
    details.valid_rows = static_cast<const std::int32_t*>(rows_tensor->data());
  } else if (rows_tensor != nullptr) {
    details.valid_rows = static_cast<const std::int64_t*>(rows_tensor->data());
  } else if (rows >= 0) {
    details.valid_rows = rows;
  }
  const std::string name_bytes = bytes_of(name), file_bytes = bytes_of(file);
  without_gil([&] { trace(name_bytes, tensor, stream_at(on), details, {file_bytes, line}); });
}

void start_tracer(tracer* self, const nb::str& folder, bool overwrite, std::optional<int> rank,
                  std::optional<int> world_size) {
  const std::string path = bytes_of(folder);
  without_gil([&] { new (self) tracer(path, {overwrite, rank, world_size}); });
}

nb::object finish_tracer(tracer& self) {
  const trace_outcome outcome = without_gil([&] { return self.finish(); });
  return fields({{"tensors", outcome.tensors}, {"warnings", outcome.warnings}});
}

load_options options_for(const optional_text& type, const optional_shape& shape) {
  load_options options;
  if (type) options.type = parse_dtype(*type);
  if (shape) options.shape = dims(*shape);
  return options;
}

/// NumPy has no packed elements, so each code gets a byte.
loaded_tensor unpacked(const tensor_view& packed) {
  const layout elements = collapse(packed);
  const auto codes = std::make_shared<std::vector<std::uint8_t>>(elements.size);
  for (std::int64_t index = 0; index < elements.size; ++index) (*codes)[index] = elements.code_at(index);
  return {view(codes->data(), packed.shape()), codes};
}

nb::object read_values(const stored_tensor& tensor) {
  dtype type{};
  loaded_tensor values = without_gil([&] {
    const loaded_tensor stored = detail::read_copy(tensor);
    type = stored.view.type();
    return info(type).bits < 8 ? unpacked(stored.view) : stored;
  });
  const tensor_view elements = values.view;
  return fields({{"address", reinterpret_cast<std::uintptr_t>(elements.data())},
                 {"dtype", type},
                 {"shape", elements.shape()},
                 {"strides", elements.strides()},
                 {"owner", nb::cast(std::move(values))}});
}

nb::object load_fields(const nb::str& path, const optional_text& type, const optional_shape& shape) {
  const auto job = [file = bytes_of(path), options = options_for(type, shape)](const auto& /*progress*/) {
    return load(file, options);
  };
  const tensor_set set = interruptible(false, job);
  const auto tensor_fields = [](const stored_tensor& tensor) {
    return fields({{"name", tensor.name},
                   {"rank", tensor.rank},
                   {"attributes", tensor.attributes},
                   {"stored", nb::cast(tensor, nb::rv_policy::copy)}});
  };
  return fields({{"format", set.format},
                 {"ordered", set.ordered},
                 {"attributes", set.attributes},
                 {"warnings", set.warnings},
                 {"tensors", tuple_of(set.tensors, tensor_fields)}});
}

void check_page_path(const nb::str& path, const std::vector<nb::str>& inputs) {
  std::vector<std::string> input_paths;
  input_paths.reserve(inputs.size());
  for (const nb::str& input : inputs) input_paths.push_back(bytes_of(input));
  detail::check_page_path("--html", bytes_of(path), input_paths);
}

nb::object explanation_fields(const explanation& how) {
  return fields({{"_text", to_string(how)},
                 {"pattern", how.pattern},
                 {"measured", how.measured},
                 {"guesses", how.guesses},
                 {"evidence", how.evidence}});
}

nb::object fault_fields(const diff_fault& fault) {
  nb::object result = explanation_fields(fault);
  result.attr("update")(fields({{"name", fault.name},
                                {"position", fault.position},
                                {"rank", fault.rank},
                                {"last_good", fault.last_good},
                                {"weak", fault.weak},
                                {"inherited", fault.inherited}}));
  return result;
}

nb::object pair_fields(const diff_tensor& tensor) {
  return fields({{"name", tensor.name},
                 {"reference_name", tensor.reference_name},
                 {"rank", tensor.rank},
                 {"shape", tensor.shape},
                 {"reference_dtype", tensor.reference_type},
                 {"run_dtype", tensor.run_type},
                 {"precision", tensor.precision},
                 {"status", tensor.status},
                 {"error", tensor.error},
                 {"expected", tensor.expected},
                 {"limit", tensor.limit},
                 {"allowances", tensor.allowances},
                 {"paired_by", tensor.paired_by},
                 {"pairing_guessed", tensor.pairing_guessed},
                 {"pairing_detail", tensor.pairing_detail},
                 {"source", tensor.source},
                 {"op", tensor.op},
                 {"inputs", tensor.inputs},
                 {"weights", tensor.weights}});
}

nb::object note_fields(const diff_note& note) {
  return fields({{"kind", note.kind}, {"name", note.name}, {"text", note.text}});
}

nb::object diff_fields(const nb::str& reference, const nb::str& run, bool exact, bool strict, const nb::str& baseline,
                       const std::vector<std::string>& precision, const nb::str& map, const optional_text& type,
                       const optional_shape& shape, bool require_decided, bool shows_bar) {
  const diff_options options{.exact = exact,
                             .strict = strict,
                             .baseline = bytes_of(baseline),
                             .precision = precision,
                             .map = bytes_of(map),
                             .load = options_for(type, shape),
                             .require_decided = require_decided};
  const auto job = [reference_path = bytes_of(reference), run_path = bytes_of(run), options](const auto& progress) {
    diff_options watched = options;
    watched.progress = progress;
    return diff(reference_path, run_path, watched);
  };
  return report_fields(interruptible(shows_bar, job));
}

template <std::string (*Write)(const diff_report&)>
nb::object written(const diff_report& report) {
  return plain(without_gil([&] { return Write(report); }));
}

}  // namespace

nb::object report_fields(diff_report whole) {
  const nb::object findings = nb::cast(std::move(whole));
  const auto& report = nb::cast<const diff_report&>(findings);
  return fields({{"_written", findings},
                 {"ok", report.ok()},
                 {"verdict", std::string(report.verdict())},
                 {"to_settle", report.to_settle},
                 {"sensitivity", fields({{"median", report.sensitivity.median},
                                         {"worst", report.sensitivity.worst},
                                         {"worst_name", report.sensitivity.worst_name}})},
                 {"checked_share", report.checked_share},
                 {"incomplete", report.incomplete},
                 {"tensors", tuple_of(report.tensors, pair_fields)},
                 {"faults", tuple_of(report.faults, fault_fields)},
                 {"notes", tuple_of(report.notes, note_fields)},
                 {"warnings", report.warnings},
                 {"only_in_reference", report.only_in_reference},
                 {"only_in_run", report.only_in_run},
                 {"partly_compared", report.partly_compared}});
}

void bind_files(nb::module_& module) {
  nb::class_<tracer>(module, "Tracer").def("__init__", start_tracer).def("finish", finish_tracer);
  module.def("tracing", tracing);
  module.def("offer_rank", detail::offer_rank);
  module.def("admit_loss", detail::admit_loss);
  module.def("admit_interruption", [](const nb::str& reason) {
    const std::string text = bytes_of(reason);
    without_gil([&] { detail::admit_interruption(text); });
  });
  module.def("finish_at_exit", [] { without_gil([] { detail::finish_at_exit(); }); });
  module.def("record", record, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg());
  module.def("trace_step", [](std::uintptr_t on) { without_gil([&] { trace_step(stream_at(on)); }); });
  module.def("matches_globs",
             [](const std::string& globs, const nb::str& name) { return name_set(globs).contains(bytes_of(name)); });

  const nb::class_<loaded_tensor> memory(module, "Memory");
  nb::class_<stored_tensor>(module, "Stored").def("read", read_values);
  module.def("load", load_fields);
  module.def("check_page_path", check_page_path);
  module.def("write_page", [](const nb::str& path, const nb::bytes& page) {
    detail::write_file("--html", bytes_of(path), {page.c_str(), page.size()});
  });

  module.def("explain", [](const tensor_view& reference, const tensor_view& run, std::uintptr_t on) {
    return explanation_fields(without_gil([&] { return explain(reference, run, stream_at(on)); }));
  });
  nb::class_<diff_report>(module, "Findings")
      .def("text", written<to_string>)
      .def("json", written<to_json>)
      .def("html", written<to_html>);
  module.def("diff", diff_fields);
}

}  // namespace kernelscope::python
