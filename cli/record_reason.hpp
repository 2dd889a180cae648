#pragma once

#include <filesystem>
#include <string>

namespace kernelscope::cli {

/// The likely reason why a program recorded nothing, as far as its file shows.
std::string why_nothing_was_recorded(const std::filesystem::path& file);

}  // namespace kernelscope::cli
