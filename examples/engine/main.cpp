// A small inference engine with trace points, and a bug to find with them:
//
//   KERNELSCOPE_TRACE=reference example_engine --cpu --precision f32
//   KERNELSCOPE_TRACE=run example_engine --bug
//   kernelscope diff reference run
//
// Or, to judge each step on its own inputs:
//
//   KERNELSCOPE_FOLLOW=run example_engine --cpu --precision f32

#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>

#include "engine.hpp"

namespace {

constexpr int prompt_count = 3;

constexpr const char* usage =
    "usage: example_engine [--cpu] [--precision bf16|f32] [--bug]\n"
    "Runs a small transformer, on the GPU if there is one. Set KERNELSCOPE_TRACE=folder to trace it.\n";

void run(const example::engine_options& options, bool cpu_only) {
  const example::model weights = example::make_model();
  std::unique_ptr<example::engine> engine = cpu_only ? nullptr : example::make_cuda_engine(weights, options);
  const char* place = engine ? "on the GPU, as a graph" : "on the CPU";
  if (!engine) engine = example::make_cpu_engine(weights, options);

  std::printf("%s %s%s. Next tokens and their logits:", options.bf16 ? "bf16" : "f32", place,
              options.bug ? ", with the bug" : "");
  for (int prompt = 0; prompt < prompt_count; ++prompt) {
    const std::vector<float> logits = engine->run(example::make_prompt(prompt));
    const auto best = std::max_element(logits.begin(), logits.end());
    std::printf(" %td (%.2f)", best - logits.begin(), *best);
  }
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  example::engine_options options;
  bool cpu_only = false;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i], value = i + 1 < argc ? argv[i + 1] : "";
    if (argument == "--cpu") {
      cpu_only = true;
    } else if (argument == "--bug") {
      options.bug = true;
    } else if (argument == "--precision" && (value == "bf16" || value == "f32")) {
      options.bf16 = value == "bf16";
      ++i;
    } else {
      std::fputs(usage, argument == "--help" ? stdout : stderr);
      return argument == "--help" ? 0 : 2;
    }
  }
  try {
    run(options, cpu_only);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "example_engine: %s\n", failure.what());
    return 1;
  }
}
