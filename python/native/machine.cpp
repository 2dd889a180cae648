// Devices, and timing on them.

#include "kernelscope/machine.hpp"

#include "binding.hpp"
#include "kernelscope/benchmark.hpp"
#include "kernelscope/detail/synchronize.hpp"

namespace kernelscope::python {
namespace {

nb::object device_fields(const device_state& state) {
  const device_facts& facts = state.facts;
  nb::dict peaks;
  for (const dtype type : all_dtypes) {
    if (const auto peak = facts.peak_flops(type)) peaks[info(type).name] = *peak;
  }
  return fields({{"index", facts.index},
                 {"name", facts.name},
                 {"uuid", facts.uuid},
                 {"pci_bus_id", facts.pci_bus_id},
                 {"architecture", facts.architecture},
                 {"multiprocessors", facts.multiprocessors},
                 {"warp_size", facts.warp_size},
                 {"l2_bytes", facts.l2_bytes},
                 {"shared_memory_per_block", facts.shared_memory_per_block},
                 {"unified_memory", facts.unified_memory},
                 {"clock_hz", facts.clock_hz},
                 {"peak_bandwidth", facts.peak_bandwidth},
                 {"peak_flops", nb::object(peaks)},
                 {"free_bytes", state.memory ? plain(state.memory->free_bytes) : nb::none()},
                 {"total_bytes", state.memory ? plain(state.memory->total_bytes) : nb::none()}});
}

nb::object machine_fields() {
  const machine_report machine = without_gil(describe_machine);
  return fields({{"_text", to_string(machine)},
                 {"_json", to_json(machine)},
                 {"_devices", tuple_of(machine.devices, device_fields)},
                 {"reason", machine.reason}});
}

nb::object timing_fields(const timing& t) {
  std::optional<std::string> bound_by;
  if (t.bound_by) bound_by = *t.bound_by == roofline_side::memory ? "memory" : "compute";
  return fields({{"_text", to_string(t)},
                 {"device", t.where.is_gpu() ? plain(t.where.index()) : plain(std::string("cpu"))},
                 {"cache", std::string(t.cache == cache_state::cold ? "cold" : "warm")},
                 {"samples", t.samples},
                 {"median", t.median},
                 {"median_low", t.median_low},
                 {"median_high", t.median_high},
                 {"spread", t.spread},
                 {"min", t.min},
                 {"max", t.max},
                 {"stable", t.stable},
                 {"throttled", t.throttled},
                 {"flops_per_second", t.flops_per_second},
                 {"bytes_per_second", t.bytes_per_second},
                 {"roofline_share", t.roofline_share},
                 {"bound_by", bound_by},
                 {"warnings", t.warnings}});
}

/// `where` is a GPU's number, or negative for the host.
nb::object time_calls(const nb::callable& call, double flops, double bytes, const std::string& type,
                      std::optional<bool> cold, std::optional<int> where, double uncertainty, double max_seconds,
                      std::uintptr_t on) {
  benchmark_options options{
      .per_call = {flops, bytes, parse_dtype(type)}, .uncertainty = uncertainty, .max_seconds = max_seconds};
  if (cold) options.cache = *cold ? cache_state::cold : cache_state::warm;
  if (where) options.where = *where < 0 ? device::host() : device::gpu(*where);
  const auto call_with_gil = [&] {
    const nb::gil_scoped_acquire held;
    // A callable that runs no bytecode would never notice Ctrl-C.
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    call();
  };
  return timing_fields(without_gil([&] { return benchmark(call_with_gil, options, stream_at(on)); }));
}

void synchronize(int device_index, std::uintptr_t on) {
  const nb::gil_scoped_release released;
  detail::synchronize(device_index, stream_at(on));
}

std::optional<int> gpu_holding(std::uintptr_t address) {
  const int index = detail::gpu_holding(reinterpret_cast<const void*>(address));
  if (index < 0) return std::nullopt;
  return index;
}

}  // namespace

void bind_machine(nb::module_& module) {
  module.def("devices", machine_fields);
  module.def("benchmark", time_calls);
  module.def("synchronize", synchronize);
  module.def("gpu_holding", gpu_holding);
  module.def("no_device_reason", no_device_reason);
}

}  // namespace kernelscope::python
