// What a print point costs while it is off.

#include <cstdlib>

#include "figure.hpp"
#include "kernelscope/print.hpp"

namespace ks = kernelscope;

int main() {
  setenv("KERNELSCOPE_PRINT", "off", 1);
  constexpr int points = 20'000'000;
  const float value = 1;
  const double seconds = median_seconds(5, [&] {
    for (int i = 0; i < points; ++i) KS_PRINT("layers." + std::to_string(i), ks::view(&value, {1}));
  });
  report_figure("print point that is off", seconds / points * 1e9, "ns");
}
