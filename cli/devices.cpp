#include <cstdio>
#include <memory>

#include "command.hpp"
#include "kernelscope/machine.hpp"

namespace kernelscope::cli {
namespace {

command make_devices_command() {
  const auto json = std::make_shared<bool>(false);
  const auto run = [json] {
    const machine_report machine = describe_machine();
    std::puts((*json ? to_json(machine) : to_string(machine)).c_str());
    return no_fault;
  };
  return {"devices",
          "Describe the GPUs, their versions and their topology",
          {{"--json", json.get(), "Print one JSON object"}},
          run};
}

const registration devices{make_devices_command};

}  // namespace
}  // namespace kernelscope::cli
