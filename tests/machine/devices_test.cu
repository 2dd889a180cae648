#include "kernelscope/devices.hpp"

#include <thread>

#include "backend/nvml.hpp"
#include "kernelscope/topology.hpp"
#include "support/gpu.hpp"

namespace {

using devices_gpu = gpu_test;

TEST_F(devices_gpu, all_threads_get_the_same_facts) {
  const ks::device_facts* seen[8] = {};
  std::thread threads[8];
  for (int i = 0; i < 8; ++i) threads[i] = std::thread([&seen, i] { seen[i] = &ks::facts_of(); });
  for (std::thread& each : threads) each.join();
  for (const auto* facts : seen) EXPECT_EQ(facts, &ks::facts_of(0));
}

TEST_F(devices_gpu, the_guard_sets_the_programs_device_and_restores_it) {
  const int last = ks::device_count() - 1;
  int current = -1;
  {
    const ks::device_guard guard(last);
    ASSERT_GPU(KS_GPU(GetDevice)(&current));
    EXPECT_EQ(current, last);
    EXPECT_EQ(ks::facts_of().index, last);
  }
  ASSERT_GPU(KS_GPU(GetDevice)(&current));
  EXPECT_EQ(current, 0);
  EXPECT_EQ(ks::topology_of({last}).all_pairs().peer_access, ks::answer::yes);
}

TEST_F(devices_gpu, free_memory_follows_an_allocation) {
  constexpr std::size_t size = std::size_t{256} << 20;
  const ks::memory_info before = ks::device_memory();
  const device_array<char> taken(size);
  EXPECT_NEAR(static_cast<double>(before.free_bytes - ks::device_memory().free_bytes), size, size / 4.0);
  EXPECT_LT(before.free_bytes, before.total_bytes);
}

TEST_F(devices_gpu, a_stream_gets_at_most_the_greatest_priority) {
  const ks::priority_range range = ks::stream_priorities();
  ks::gpu::native_stream made = nullptr;
  int priority = 0;
  ASSERT_GPU(KS_GPU(StreamCreateWithPriority)(&made, 0, -1000));
  ASSERT_GPU(KS_GPU(StreamGetPriority)(made, &priority));
  ASSERT_GPU(KS_GPU(StreamDestroy)(made));
  EXPECT_EQ(priority, range.greatest);
  EXPECT_LE(range.greatest, range.least);
}

#if !defined(KS_BACKEND_HIP)
__global__ void shared_memory_user() {}

// One of the two requests is refused on purpose.
TEST_F(devices_gpu, shared_memory_fits_exactly_when_the_driver_grants_it_unsanitized) {
  const ks::device_facts& facts = ks::facts_of();
  for (const std::size_t bytes : {facts.shared_memory_per_block, facts.shared_memory_per_block + 1}) {
    const cudaError_t status =
        cudaFuncSetAttribute(shared_memory_user, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes));
    EXPECT_EQ(facts.fits_shared_memory(bytes), status == cudaSuccess) << bytes;
  }
  static_cast<void>(cudaGetLastError());
}

TEST_F(devices_gpu, the_real_nvml_finds_the_card_by_either_identity) {
  const ks::nvml::session management;
  ks::device_facts by_uuid = ks::facts_of(), by_address = by_uuid;
  by_uuid.pci_bus_id.clear();
  by_address.uuid.clear();
  ASSERT_NE(management.find(by_uuid), nullptr);
  EXPECT_EQ(management.find(by_address), management.find(by_uuid));
  EXPECT_TRUE(management.throttle_reasons(management.find(by_uuid)).has_value());
}
#endif

}  // namespace
