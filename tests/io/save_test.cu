#include <unistd.h>

#include <cstring>
#include <numeric>

#include "kernelscope/load.hpp"
#include "kernelscope/save.hpp"
#include "support/gpu.hpp"

namespace {

class save_from_device : public gpu_test {};

TEST_F(save_from_device, gives_the_bytes_that_the_host_gives) {
  constexpr int rows = 1100, columns = 1000;
  std::vector<int> host(rows * columns);
  std::iota(host.begin(), host.end(), 0);
  const device_array<int> device(host);
  const std::string path = testing::TempDir() + "kernelscope-" + std::to_string(::getpid()) + ".safetensors";
  const auto saved = [&](const int* data) {
    ks::save(path, {{"transposed", ks::view(data, {rows, columns}).transpose(0, 1)},
                    {"whole", ks::view(data, {rows, columns})},
                    {"nibbles", ks::view(data, ks::dtype::i4, {9001}).slice(0, 1, 9001, 3)},
                    {"none", ks::view(data, {0})}});
    return ks::load(path);
  };
  const ks::tensor_set expected = saved(host.data()), actual = saved(device.data());
  ::unlink(path.c_str());

  ASSERT_EQ(actual.tensors.size(), 4U);
  EXPECT_EQ(static_cast<const int*>(actual.tensors[0].read().view.data())[1], columns);
  for (int index = 0; index < 3; ++index) {
    const ks::loaded_tensor a = actual.tensors[index].read(), b = expected.tensors[index].read();
    ASSERT_EQ(a.view.shape(), b.view.shape());
    EXPECT_EQ(std::memcmp(a.view.data(), b.view.data(), a.view.size_bytes()), 0) << actual.tensors[index].name;
  }
}

}  // namespace
