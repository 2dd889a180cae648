#include "record_reason.hpp"

#include <fstream>

#include "core/format.hpp"

namespace kernelscope::cli {
namespace {

namespace fs = std::filesystem;

/// Enough for the names of a program's libraries, and for the start of its constants unless it holds GPU code.
constexpr std::uintmax_t most_bytes_searched = 64 << 20;

/// Empty if it cannot be read.
std::string start_of(const fs::path& file) {
  std::error_code problem;
  const std::uintmax_t size = fs::file_size(file, problem);
  std::string bytes(problem ? 0 : std::min(size, most_bytes_searched), '\0');
  std::ifstream(file, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

}  // namespace

std::string why_nothing_was_recorded(const fs::path& file) {
  const std::string program = file.filename(), bytes = start_of(file);
  const auto has = [&](std::string_view text) { return bytes.find(text) != std::string::npos; };
  if (has("libggml") || has("libllama") || has("libwhisper")) {
    return formatted("{} uses ggml, but ran no graph through ggml's scheduler, other than to warm up", program);
  }
  if (has("GGML_ASSERT")) {
    return formatted(
        "{} seems to link ggml statically, which hides its calls. Build it with -DBUILD_SHARED_LIBS=ON, or give it the "
        "callback in <kernelscope/capture/ggml.hpp>",
        program);
  }
  return formatted(
      "{} ran no PyTorch module, no graph in a shared ggml library and no trace point. It may be a static build, a "
      "program of another kind, or one that clears its environment",
      program);
}

}  // namespace kernelscope::cli
