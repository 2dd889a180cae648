#include "kernelscope/machine.hpp"

#include <utility>

#include "core/text.hpp"
#include "report/json_object.hpp"
#include "report/units.hpp"

namespace kernelscope {
namespace {

using report::json_object;

constexpr dtype rated_types[] = {dtype::f64,    dtype::f32,      dtype::f16,  dtype::bf16,
                                 dtype::e4m3fn, dtype::e4m3fnuz, dtype::e2m1, dtype::i8};

struct question {
  const char* key;
  const char* title;
  answer connection::* member;
};

constexpr question questions[] = {{"peer_access", "Peer access", &connection::peer_access},
                                  {"nvlink", "NVLink", &connection::nvlink},
                                  {"same_numa_node", "Same NUMA node", &connection::same_numa_node}};

const char* name_of(answer given) { return given == answer::yes ? "yes" : given == answer::no ? "no" : "unknown"; }

const char* name_of(gpu_family family) {
  constexpr const char* names[] = {"unknown", "volta",     "turing", "ampere", "ada",
                                   "hopper",  "blackwell", "cdna",   "rdna"};
  return names[static_cast<int>(family)];
}

std::string or_unknown(const std::string& text) { return text.empty() ? "unknown" : printable(text); }

std::optional<std::string> or_null(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

std::string device_lines(const device_state& state) {
  const device_facts& facts = state.facts;
  std::string text = formatted("GPU {}: {}\n", facts.index, printable(facts.name));
  const auto line = [&text](const char* label, const std::string& value) {
    text += formatted("  {:<19}{}\n", label, value);
  };
  line("architecture", formatted("{} ({})", printable(facts.architecture), name_of(facts.family())));
  line("identity", formatted("{} at {}", or_unknown(facts.uuid), facts.pci_bus_id));
  line("multiprocessors",
       formatted("{} at {:.0f} MHz, warps of {}", facts.multiprocessors, facts.clock_hz / 1e6, facts.warp_size));
  if (state.memory) {
    line("memory",
         formatted("{} free of {}{}", report::size_text(state.memory->free_bytes),
                   report::size_text(state.memory->total_bytes), facts.unified_memory ? ", shared with the CPU" : ""));
  }
  line("L2 cache", report::size_text(facts.l2_bytes));
  line("shared memory", report::size_text(facts.shared_memory_per_block) + " a block");
  if (state.priorities) {
    line("stream priorities",
         formatted("{} (least) to {} (greatest)", state.priorities->least, state.priorities->greatest));
  }
  line("peak bandwidth", facts.peak_bandwidth ? report::rate_text(*facts.peak_bandwidth, "B") : "unknown");
  std::string peaks;
  for (const dtype type : rated_types) {
    if (const auto peak = facts.peak_flops(type)) {
      peaks += formatted("{}{} {}", peaks.empty() ? "" : ", ", info(type).name, report::figure_text(*peak / 1e12));
    }
  }
  line("peak TFLOP/s", or_unknown(peaks));
  if (!state.problem.empty()) line("problem", printable(state.problem));
  return text + "\n";
}

std::string matrix_lines(const topology& connections, const question& asked) {
  std::string text = formatted("{}, all pairs: {}\n     ", asked.title, name_of(connections.all_pairs().*asked.member));
  for (const int index : connections.devices) text += formatted("{:>5}", index);
  for (std::size_t i = 0; i < connections.devices.size(); ++i) {
    text += formatted("\n{:>5}", connections.devices[i]);
    for (std::size_t j = 0; j < connections.devices.size(); ++j) {
      const answer given = connections.matrix[i][j].*asked.member;
      text += formatted("{:>5}", i == j ? "-" : given == answer::unknown ? "?" : name_of(given));
    }
  }
  return text + "\n\n";
}

template <class Whole, class Part>
std::optional<Part> part_of(const std::optional<Whole>& whole, Part Whole::* member) {
  return whole ? std::optional((*whole).*member) : std::nullopt;
}

json_object device_json(const device_state& state) {
  const device_facts& facts = state.facts;
  json_object peaks;
  for (const dtype type : rated_types) {
    if (const auto peak = facts.peak_flops(type)) peaks.add(info(type).name, *peak);
  }
  return json_object()
      .add("index", facts.index)
      .add("name", facts.name)
      .add("uuid", or_null(facts.uuid))
      .add("pci_bus_id", facts.pci_bus_id)
      .add("architecture", facts.architecture)
      .add("family", name_of(facts.family()))
      .add("multiprocessors", facts.multiprocessors)
      .add("warp_size", facts.warp_size)
      .add("clock_hz", facts.clock_hz)
      .add("l2_bytes", facts.l2_bytes)
      .add("shared_memory_per_block", facts.shared_memory_per_block)
      .add("unified_memory", facts.unified_memory)
      .add("free_bytes", part_of(state.memory, &memory_info::free_bytes))
      .add("total_bytes", part_of(state.memory, &memory_info::total_bytes))
      .add("least_priority", part_of(state.priorities, &priority_range::least))
      .add("greatest_priority", part_of(state.priorities, &priority_range::greatest))
      .add("peak_bandwidth", facts.peak_bandwidth)
      .add("peak_flops", peaks)
      .add("problem", or_null(state.problem));
}

json_object topology_json(const topology& connections) {
  json_object matrices;
  for (const question& asked : questions) {
    std::vector<std::vector<const char*>> matrix;
    for (const auto& row : connections.matrix) {
      matrix.emplace_back();
      for (const connection& pair : row) matrix.back().push_back(name_of(pair.*asked.member));
    }
    matrices.add(asked.key, matrix);
  }
  return matrices;
}

}  // namespace

std::string to_string(const machine_report& machine) {
  std::string text = machine.devices.empty() ? formatted("GPUs: none; {}\n", printable(machine.reason)) : "";
  for (const device_state& state : machine.devices) text += device_lines(state);
  if (machine.connections.devices.size() > 1) {
    for (const question& asked : questions) text += matrix_lines(machine.connections, asked);
  }
  const version_info& versions = machine.versions;
  if (!versions.runtime.empty()) {
    text += formatted("Versions: driver {}, driver API {}, runtime {}\n", or_unknown(versions.driver),
                      or_unknown(versions.driver_api), versions.runtime);
  }
  return text + formatted("CPU: {} path, {}", machine.cpu_path, counted(machine.cpu_threads, "thread"));
}

std::string to_json(const machine_report& machine) {
  std::vector<json_object> devices;
  devices.reserve(machine.devices.size());
  for (const device_state& state : machine.devices) devices.push_back(device_json(state));
  return json_object()
      .add("devices", devices)
      .add("reason", or_null(machine.reason))
      .add("versions", json_object()
                           .add("driver", or_null(machine.versions.driver))
                           .add("driver_api", or_null(machine.versions.driver_api))
                           .add("runtime", or_null(machine.versions.runtime)))
      .add("topology", topology_json(machine.connections))
      .add("cpu_path", machine.cpu_path)
      .add("cpu_threads", machine.cpu_threads)
      .text();
}

}  // namespace kernelscope
