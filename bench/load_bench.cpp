// Opens many small tensors and reads each once: from one safetensors file, and from as many npy files.

#include <unistd.h>

#include <filesystem>

#include "figure.hpp"
#include "kernelscope/load.hpp"
#include "kernelscope/save.hpp"

namespace ks = kernelscope;

int main() {
  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("kernelscope-load-" + std::to_string(::getpid()));
  const std::string file = root / "all.safetensors", folder = root / "each";
  const std::vector<float> values(64, 1);
  std::filesystem::create_directories(folder);

  std::vector<ks::named_view> tensors;
  for (const std::size_t count : {10'000, 100'000}) {
    while (tensors.size() < count) {
      tensors.push_back({"layers." + std::to_string(tensors.size()) + ".out", ks::view(values)});
      ks::save(folder + "/" + tensors.back().name + ".npy", ks::view(values));
    }
    ks::save(file, tensors);
    for (const std::string& path : {file, folder}) {
      const double seconds = median_seconds(3, [&] {
        for (const ks::stored_tensor& tensor : ks::load(path).tensors) tensor.read();
      });
      report_figure("load " + std::to_string(count) + (path == file ? " tensors of one file" : " npy files"), seconds,
                    "s");
    }
  }
  std::filesystem::remove_all(root);
}
