// Wrote the traces beside it, under the environments in test_traces.py.

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <kernelscope/narrow_float.hpp>
#include <kernelscope/print.hpp>
#include <kernelscope/trace.hpp>

namespace ks = kernelscope;

int main(int argc, char** argv) {
  const std::string ending = argc > 1 ? argv[1] : "";
  const char* const launched_as = std::getenv("RANK");
  const float rank = launched_as == nullptr ? 0.0F : std::strtof(launched_as, nullptr);

  const std::int64_t tokens[] = {9007199254740993, -1};
  const unsigned char nibbles[] = {0xF1, 0x07};
  ks::trace("tokens", ks::view(tokens, {2}), {}, {}, {"engine.cpp", 1});
  ks::trace("weights", ks::view(nibbles, ks::dtype::i4, {3}), {}, {}, {"engine.cpp", 2});
  KS_PRINT("first_level", ks::view(tokens, {2}));
  KS_PRINT_AT(2, "second_level", ks::view(tokens, {2}));

  for (const float step : {0.0F, 1.0F}) {
    ks::trace_step();
    const float q[] = {1 + step, 2 + rank, ending == "nan" && step == 1 ? NAN : 3, 4, 5, 6};
    ks::trace_details details;
    details.valid_rows = 2;
    details.precision = "tf32";
    ks::trace("q", ks::view(q, {3, 2}).named({"token", "dim"}), {}, details, {"engine.cpp", 3});
    for (const float call : {0.0F, 1.0F}) {
      const ks::bf16 norm[] = {ks::bf16(0.5 + call), ks::bf16(-1 - step)};
      ks::trace("norm", ks::view(norm, {2}), {}, {}, {"engine.cpp", 4});
    }
    if (ending == "abort") std::abort();
    if (ending == "kill") {
      sleep(3);
      std::_Exit(1);
    }
  }
}
