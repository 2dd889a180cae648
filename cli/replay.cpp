#include "command.hpp"
#include "run_python.hpp"

namespace kernelscope::cli {
namespace {

/// The reference is a PyTorch model, so the Python package parses the arguments and does the work.
command make_replay() {
  const auto hand_over = [](std::vector<std::string>& words) { run_python("kernelscope._replay_command", words); };
  return {.name = "replay",
          .help = "Judge each operation of a run on its own inputs, against a PyTorch model",
          .before_parsing = hand_over};
}

const registration replay_command{make_replay};

}  // namespace
}  // namespace kernelscope::cli
