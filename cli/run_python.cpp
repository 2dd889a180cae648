#include "run_python.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "child_process.hpp"
#include "core/environment.hpp"
#include "core/format.hpp"

namespace kernelscope::cli {
namespace {

/// As -m, but -m exits with 1 for a missing package, and that status means a fault. Nor is anything imported from the
/// working folder, where a model may have come with an onnx.py or a tokenize.py.
constexpr char run_module[] = R"(
import sys
sys.path[:] = filter(None, sys.path)
import importlib, runpy
try:
    importlib.import_module("kernelscope._core")
except ImportError as problem:
    print(f"kernelscope: this command needs the Python package, which {sys.executable} cannot import: {problem}. "
          "Install it, or name another interpreter in KERNELSCOPE_PYTHON", file=sys.stderr)
    sys.exit(2)
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
)";

}  // namespace

void run_python(const std::string& module, const std::vector<std::string>& words) {
  const std::string chosen(environment_value("KERNELSCOPE_PYTHON"));
  std::vector<std::string> command{chosen.empty() ? "python3" : chosen, "-c", run_module, module};
  command.insert(command.end(), words.begin(), words.end());
  execvp(command.front().c_str(), argument_pointers(command).data());
  fail("Python", "cannot run {}: {}. KERNELSCOPE_PYTHON names the interpreter", command.front(), std::strerror(errno));
}

}  // namespace kernelscope::cli
