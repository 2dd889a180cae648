// Profiled by test_profile.py, which also compiles it with KS_NO_PROFILE.

#include <cstdio>
#include <thread>

#include "kernelscope/profile.hpp"

namespace ks = kernelscope;

int main([[maybe_unused]] int argc, [[maybe_unused]] char** argv) {
  int evaluated = 0;
  const ks::work work{1, 2};
  {
    KS_PROFILE("outer", work);
    KS_PROFILE("quote \" newline \n invalid \xff", {++evaluated, 0});
  }
  KS_PROFILE_START("first");
  KS_PROFILE_START("second");
  KS_PROFILE_STOP("first");
  KS_PROFILE_STOP("second");
  std::thread([] { KS_PROFILE("worker"); }).join();
  std::printf("evaluated %d\n", evaluated);
#if !defined(KS_NO_PROFILE)
  if (argc > 1) ks::save_timeline(ks::collect_profile(), argv[1]);
#endif
}
