#include "kernelscope/save.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "core/layout.hpp"
#include "io/dumps/listing.hpp"
#include "kernelscope/load.hpp"
#include "support/expect_error.hpp"

namespace {

class save : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(folder.data()), nullptr);
    folder += '/';
  }
  /// Fails if a hidden file was left behind.
  void TearDown() override {
    for (const std::string& name : ks::io::list_files(folder)) ::unlink((folder + name).c_str());
    EXPECT_EQ(::rmdir(folder.c_str()), 0);
  }

  std::string folder = testing::TempDir() + "kernelscope-XXXXXX";
  const std::vector<float> values{1, 2, 3};
};

std::vector<double> values_of(const ks::loaded_tensor& tensor) {
  std::vector<double> values(tensor.view.size());
  for (std::int64_t index = 0; index < tensor.view.size(); ++index) {
    values[index] = ks::decode(tensor.view.type(), ks::collapse(tensor.view).code_at(index));
  }
  return values;
}

TEST_F(save, widens_only_what_safetensors_cannot_hold) {
  const unsigned char nibbles[] = {0x21, 0xF7};
  const ks::tensor_view fp4 = ks::view(nibbles, ks::dtype::e2m1, {4});
  ks::save(
      folder + "x.safetensors",
      {{"even", fp4.slice(0, 1, 3)}, {"odd", fp4.slice(0, 1, 4)}, {"ints", ks::view(nibbles, ks::dtype::i4, {4})}});
  const auto tensors = ks::load(folder + "x.safetensors").tensors;
  EXPECT_EQ(tensors[0].type, ks::dtype::e2m1);
  EXPECT_EQ(values_of(tensors[0].read()), (std::vector<double>{1, 6}));
  EXPECT_EQ(tensors[1].type, ks::dtype::f32);
  EXPECT_EQ(values_of(tensors[1].read()), (std::vector<double>{1, 6, -6}));
  EXPECT_EQ(tensors[2].type, ks::dtype::i8);
  EXPECT_EQ(values_of(tensors[2].read()), (std::vector<double>{1, 2, 7, -1}));
}

TEST_F(save, names_a_lone_tensor_after_its_file) {
  ks::save(folder + "q.0.safetensors", ks::view(&values[2], {3}, {-1}));
  const ks::stored_tensor tensor = ks::load(folder + "q.0.safetensors").tensors.at(0);
  EXPECT_EQ(tensor.name, "q.0");
  EXPECT_EQ(values_of(tensor.read()), (std::vector<double>{3, 2, 1}));
}

TEST_F(save, may_replace_the_file_that_it_reads) {
  const std::vector<float> many(5000, 7);
  ks::save(folder + "x.npy", ks::view(many));
  const ks::loaded_tensor mapped = ks::load(folder + "x.npy").tensors[0].read();
  ks::save(folder + "x.npy", mapped.view.slice(0, 0, 2));
  EXPECT_EQ(values_of(ks::load(folder + "x.npy").tensors[0].read()), (std::vector<double>{7, 7}));
  EXPECT_EQ(values_of(mapped).back(), 7);
}

TEST_F(save, leaves_the_old_file_when_it_fails) {
  const std::string path = folder + "x.safetensors";
  const ks::tensor_view x = ks::view(values);
  ks::save(path, {{"old", x}});
  EXPECT_ERROR(ks::save(path, {{"a", x}, {"a", x}}), "two tensors are named \"a\"");
  EXPECT_ERROR(ks::save(path, {{"\xff", x}}), "not UTF-8");
  EXPECT_ERROR(ks::save(path, {{"__metadata__", x}}), "reserves");
  EXPECT_ERROR(ks::save(folder + "x.npy", {{"a", x}}), "ends in .safetensors");
  EXPECT_ERROR(ks::save(folder + "x.pt", x), ".safetensors or .npy");
  EXPECT_ERROR(ks::save(folder + "absent/x.npy", x), "absent/x.npy: cannot write it: No such file");
  EXPECT_EQ(ks::load(path).tensors.at(0).name, "old");
}

}  // namespace
