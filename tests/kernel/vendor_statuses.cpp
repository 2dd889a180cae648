// test_compilers.py runs this against the vendors' libraries. Each call fails with or without a GPU.

// clang-format off: check.hpp comes first, to show that it needs none of the others.
#include "kernelscope/check.hpp"
// clang-format on

#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdio>

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

template <class Call>
void show_failure(Call call) {
  try {
    call();
  } catch (const kernelscope::error& thrown) {
    std::puts(thrown.what());
  }
}

void exported_caller() { KS_CHECK(cudaSetDevice(-1)); }

int main() {
  KS_CHECK(cudaSuccess);
  KS_CHECK(CUDA_SUCCESS);
  KS_CHECK(CUBLAS_STATUS_SUCCESS);
  show_failure(exported_caller);
  show_failure([] { KS_CHECK(cuInit(99)); });
  show_failure([] { KS_CHECK(cublasSetStream(nullptr, nullptr)); });
#if __has_include(<nccl.h>)
  KS_CHECK(ncclSuccess);
  show_failure([] { KS_CHECK(ncclGetVersion(nullptr)); });
#endif
}
