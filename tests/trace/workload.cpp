// A program for the tests to trace, kill and starve:  trace_workload THREADS POINTS ELEMENTS MICROSECONDS ENDING
//
// Each thread traces POINTS tensors under its own number, and prints the time before any pause.
// Element i of its n-th tensor is n + i.

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <kernelscope/trace.hpp>
#include <numeric>
#include <thread>

namespace ks = kernelscope;

namespace {

void trace_points(int thread, int points, int elements, int pause) {
  std::vector<int> values(elements);
  for (int point = 0; point < points; ++point) {
    std::iota(values.begin(), values.end(), point);
    KS_TRACE(std::to_string(thread), ks::view(values));
    if (pause == 0) continue;
    std::printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
    std::fflush(stdout);
    usleep(pause);
  }
}

/// The child meets trace points, tries to overwrite the parent's trace, records one of its own, and exits normally.
int fork_and_trace() {
  const std::string folder = std::getenv("KERNELSCOPE_TRACE");
  if (fork() == 0) {
    trace_points(99, 2, 1, 0);
    try {
      const ks::tracer thief(folder, {true});
    } catch (const std::exception& refusal) {
      std::fprintf(stderr, "%s\n", refusal.what());
    }
    const ks::tracer own(folder + "-child");
    trace_points(0, 3, 1, 0);
    std::exit(0);
  }
  int status = 0;
  wait(&status);
  trace_points(1, 2, 1, 0);
  return status == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  {
    std::vector<std::jthread> threads(std::stoi(argv[1]));
    for (int i = 0; i < std::ssize(threads); ++i) {
      threads[i] = std::jthread(trace_points, i, std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]));
    }
  }
  const std::string ending = argv[5];
  if (ending == "abort") std::abort();
  if (ending == "segfault") KS_TRACE("wild", ks::view(reinterpret_cast<const int*>(4096), {100}));
  return ending == "fork" ? fork_and_trace() : 0;
}
