#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <vector>

#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"

namespace ks = kernelscope;

/// The fixture of every test that needs a card. Without one it skips, or fails if KERNELSCOPE_TEST_GPU is set.
class gpu_test : public testing::Test {
 protected:
  void SetUp() override {
    const std::string reason = ks::gpu::unavailable_reason();
    if (reason.empty()) return;
    if (std::getenv("KERNELSCOPE_TEST_GPU") != nullptr) FAIL() << reason;
    GTEST_SKIP() << reason;
  }
};

#define ASSERT_GPU(call) ASSERT_EQ(call, KS_GPU(Success))

/// Device memory from the test program's own runtime, as a user's would be.
template <class T>
class device_array {
 public:
  explicit device_array(std::size_t count) : count_(count) {
    ks::gpu::check(KS_GPU(Malloc)(reinterpret_cast<void**>(&data_), count * sizeof(T)), "allocating for a test");
  }
  explicit device_array(const std::vector<T>& values) : device_array(values.size()) {
    ks::gpu::check(KS_GPU(Memcpy)(data_, values.data(), count_ * sizeof(T), KS_GPU(MemcpyHostToDevice)), "uploading");
    ks::gpu::check(KS_GPU(DeviceSynchronize)(), "uploading");
  }
  ~device_array() { static_cast<void>(KS_GPU(Free)(data_)); }
  device_array(const device_array&) = delete;
  device_array& operator=(const device_array&) = delete;

  T* data() const { return data_; }
  std::size_t size() const { return count_; }

  std::vector<T> to_host() const {
    std::vector<T> values(count_);
    ks::gpu::check(KS_GPU(DeviceSynchronize)(), "running the test's kernels");
    ks::gpu::check(KS_GPU(Memcpy)(values.data(), data_, count_ * sizeof(T), KS_GPU(MemcpyDeviceToHost)), "downloading");
    return values;
  }

 private:
  std::size_t count_;
  T* data_ = nullptr;
};
