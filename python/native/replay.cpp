// Judging a run one step at a time.

#include "kernelscope/replay.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "binding.hpp"

namespace kernelscope::python {
namespace {

using detail::counterparts;
using detail::step_checker;
using texts = std::vector<nb::str>;
using views = std::vector<tensor_view>;

std::vector<std::string> all_bytes_of(const texts& all) {
  std::vector<std::string> result;
  result.reserve(all.size());
  for (const nb::str& text : all) result.push_back(bytes_of(text));
  return result;
}

/// For a tensor that has one name on both sides.
void describe_namesake(diff_tensor* self, const nb::str& name, const nb::str& source) {
  new (self) diff_tensor{.name = bytes_of(name), .reference_name = bytes_of(name), .paired_by = "name"};
  self->source = bytes_of(source);
}

bool check(step_checker& self, diff_tensor about, const tensor_view& expected, const tensor_view& actual, views noise,
           views noise_with_quantised_inputs, const std::string& rounding, const std::string& precision,
           bool may_be_quantised, bool is_declared, const nb::str& op, const texts& inputs, const texts& weights,
           std::uintptr_t on) {
  about.precision = precision;
  about.op = bytes_of(op);
  about.inputs = all_bytes_of(inputs);
  about.weights = all_bytes_of(weights);
  const detail::replay_step step{
      std::move(about),      expected,         actual,     std::move(noise), std::move(noise_with_quantised_inputs),
      parse_dtype(rounding), may_be_quantised, is_declared};
  return without_gil([&] { return self.check(step, stream_at(on)); });
}

void add_fault(step_checker& self, std::int64_t position, const std::string& pattern, const texts& measured,
               const texts& guesses, const std::map<std::string, evidence_value>& evidence) {
  self.add_fault(position, {pattern, all_bytes_of(measured), all_bytes_of(guesses), evidence});
}

void add_note(step_checker& self, const std::string& kind, const nb::str& name, const nb::str& text,
              const std::string& to_settle) {
  self.add_note({kind, bytes_of(name), bytes_of(text)}, to_settle);
}

nb::object report(const step_checker& self, const counterparts* paired, const nb::str& reference, const nb::str& run,
                  const texts& only_in_reference, double checked_share, bool require_decided) {
  diff_report begun = paired != nullptr ? paired->begun() : diff_report{};
  begun.reference_path = bytes_of(reference);
  begun.run_path = bytes_of(run);
  begun.only_in_reference = all_bytes_of(only_in_reference);
  begun.checked_share = checked_share;
  begun.require_decided = require_decided;
  return report_fields(self.report(std::move(begun)));
}

void pair_up(counterparts* self, const nb::str& reference, const nb::str& run, const nb::str& map) {
  const std::string reference_path = bytes_of(reference), run_path = bytes_of(run), map_path = bytes_of(map);
  without_gil([&] { new (self) counterparts(reference_path, run_path, map_path); });
}

nb::object counterpart_fields(const detail::counterpart& found) {
  const auto fault_fields = [](const explanation& how) {
    return fields({{"pattern", how.pattern}, {"measured", how.measured}, {"evidence", how.evidence}});
  };
  return fields({{"about", nb::cast(found.about, nb::rv_policy::copy)},
                 {"name", found.about.name},
                 {"reference_name", found.about.reference_name},
                 {"shape", found.about.shape},
                 {"dtype", found.about.run_type},
                 {"stored_as", found.about.precision},
                 {"error", found.about.error},
                 {"paired_by", found.about.paired_by},
                 {"guessed", found.about.pairing_guessed},
                 {"precisions", found.precisions},
                 {"weights", found.weights},
                 {"faults", tuple_of(found.faults, fault_fields)},
                 {"has_values", found.has_values}});
}

void read_counterpart(const counterparts& self, std::size_t index, std::uintptr_t values, std::uintptr_t present) {
  without_gil([&] { self.read(index, reinterpret_cast<double*>(values), reinterpret_cast<bool*>(present)); });
}

}  // namespace

void bind_replay(nb::module_& module) {
  nb::class_<diff_tensor>(module, "About").def("__init__", describe_namesake);
  nb::class_<counterparts>(module, "Counterparts")
      .def("__init__", pair_up)
      .def("all", [](const counterparts& self) { return tuple_of(self.all(), counterpart_fields); })
      .def("fed_other_tokens", &counterparts::fed_other_tokens)
      .def("read", read_counterpart);
  nb::class_<step_checker>(module, "StepChecker")
      .def(nb::init<>())
      .def("check", check)
      .def("__len__", &step_checker::size)
      .def("add_fault", add_fault)
      .def("add_note", add_note)
      .def("report", report, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
}

}  // namespace kernelscope::python
