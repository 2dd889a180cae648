#include "machine/system_memory.hpp"

#include <cstdlib>
#include <fstream>

#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::machine {

memory_info system_memory(const std::string& meminfo_path) {
  const auto bytes_of = [&](const std::string& key) -> std::size_t {
    std::ifstream file(meminfo_path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(key + ":")) return std::strtoull(line.c_str() + key.size() + 1, nullptr, 10) * 1024;
    }
    fail("device_memory", "cannot read {} from {}", key, printable(meminfo_path));
  };
  return {bytes_of("MemAvailable"), bytes_of("MemTotal")};
}

}  // namespace kernelscope::machine
