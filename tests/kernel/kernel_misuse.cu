// Each line that ends in "refused: WORDS" must fail to compile, with those words.

#include <string>

#include "kernelscope/kernel.cuh"

namespace ks = kernelscope;

__global__ void by_value(float*, int) {}
__global__ void by_reference(const int&) {}

struct counted_copy {
  __device__ counted_copy() {}
  __device__ counted_copy(const counted_copy&) {}
};

void on_the_host(float* floats, const float* constants, double* doubles, ks::divider<unsigned> by) {
  ks::launch(by_reference, {1, 1}, 1);         // refused: reference parameter
  ks::launch(by_value, {1, 1}, floats);        // refused: another number of arguments
  ks::launch(by_value, {1, 1}, doubles, 1);    // refused: does not convert
  ks::launch(by_value, {1, 1}, constants, 1);  // refused: does not convert
  ks::launch(by_value, {1, 1}, floats, 1.5);   // refused: floating-point argument
  ks::launch(by_value, {1.5, 1}, floats, 1);   // refused: no instance
  KS_CHECK(42);                                // refused: does not know this status type
  by = 0;                                      // refused: no operator "="
  std::uint64_t{1} / by;                       // refused: use a wider divider
  1U / ks::divider<int>(3);                    // refused: use a wider divider
  ks::divider<short>(3);                       // refused: 32- or 64-bit integer
  ks::min(1, 2.0);                             // refused: no instance
  ks::aligned_vector<int, 2>{} * 0.5;          // refused: would lose its fraction
  ks::print(std::string());                    // refused: no instance
}

__global__ void on_the_device(ks::log_writer log, const char* format) {
  ks::grid_range(1.5F);                                 // refused: must be an integer
  ks::shuffle(counted_copy{}, 0);                       // refused: trivially copyable
  KS_LOG(log, "{} {}", 1);                              // refused: differ in number
  KS_LOG(log, "none", 1);                               // refused: differ in number
  KS_LOG(log, "{", 1);                                  // refused: a field is {}
  KS_LOG(log, "} {}", 1);                               // refused: a field is {}
  KS_LOG(log, "{0}", 1);                                // refused: a field is {}
  KS_LOG(log, "{:.f}", 1.0);                            // refused: a field is {}
  KS_LOG(log, "{:.2f}", 1);                             // refused: does not suit
  KS_LOG(log, "{:d}", 1.0);                             // refused: does not suit
  KS_LOG(log, "{:x}", "text");                          // refused: does not suit
  KS_LOG(log, "{}", counted_copy{});                    // refused: takes numbers
  KS_LOG(log, format, 1);                               // refused: constant
  ks::print_tile("pointers", ks::tile(&format, 1, 1));  // refused: numbers or vectors
}
