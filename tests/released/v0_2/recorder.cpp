// Wrote the traces beside it, with the arguments in test_release.py.

#include <kernelscope/trace.hpp>
#include <stdexcept>

namespace ks = kernelscope;

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that is one of its endings.
  const std::string ending = argc > 1 ? argv[1] : "";
  const int tokens[] = {7, 8}, positions[] = {0, 1}, mask[] = {1, 1};
  const float hidden[] = {1, 2, 3, 4};
  ks::trace_step();
  ks::trace_details given;
  given.op = "input";
  given.model = "model.gguf";
  ks::trace("tokens", ks::view(tokens, {2}), {}, given, {"engine.cpp", 1});
  ks::trace("positions", ks::view(positions, {2}), {}, {}, {"engine.cpp", 2});
  ks::trace("mask", ks::view(mask, {2}), {}, {}, {"engine.cpp", 3});

  ks::trace_details made;
  made.op = "MUL_MAT";
  made.inputs = {"tokens", ks::trace_input("positions", 0)};
  made.weights = {"embedding=Q4_K"};
  made.mask = "mask";
  made.positions = "positions";
  made.parts = ending == "part" ? 2 : 1;
  ks::trace("hidden", ks::view(hidden, {2, 2}), {}, made, {"engine.cpp", 4});
  if (ending == "throw") throw std::runtime_error("out of tokens");
}
