#pragma once

#include <cstdio>
#include <cstdlib>

namespace kernelscope::ggml {

/// Leaves a line for `record` to show when the command has ended. Without `record`, it goes to standard error.
inline void note(const char* text, const char* detail = "") {
  const char* path = std::getenv("KERNELSCOPE_RECORD_NOTES");
  std::FILE* file = path == nullptr ? nullptr : std::fopen(path, "ae");
  if (file == nullptr) {
    std::fprintf(stderr, "kernelscope: %s%s\n", text, detail);
    return;
  }
  std::fprintf(file, "%s%s\n", text, detail);
  static_cast<void>(std::fclose(file));
}

}  // namespace kernelscope::ggml
