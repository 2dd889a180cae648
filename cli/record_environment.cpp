#include "record_environment.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/environment.hpp"
#include "core/format.hpp"

namespace kernelscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr char preloaded_library[] = "ggml_preload.so";

/// In an installed tree, or in a build folder.
fs::path captures_folder() {
  const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = (programs / KS_BIN_TO_LIB / "kernelscope").lexically_normal();
  for (const fs::path& folder : {installed, programs.parent_path() / "lib/kernelscope"}) {
    if (fs::exists(folder / preloaded_library)) return folder;
  }
  fail("record", "{} is missing. This command needs the whole installation, not only the program",
       (installed / preloaded_library).string());
}

/// LD_PRELOAD is split at spaces and colons, and has no escape.
fs::path without_separators(const fs::path& folder, const notes_folder& notes) {
  if (folder.string().find_first_of(" :") == std::string::npos) return folder;
  fs::path link = notes.path() / "captures";
  fs::create_directory_symlink(folder, link);
  return link;
}

void set(const char* variable, std::string_view value) { setenv(variable, std::string(value).c_str(), 1); }

void put_in_front(const char* variable, const std::string& entry) {
  const std::string rest(environment_value(variable));
  set(variable, rest.empty() ? entry : entry + ':' + rest);
}

void put_at_end(const char* variable, const std::string& entry) {
  const std::string rest(environment_value(variable));
  set(variable, rest.empty() ? entry : rest + ':' + entry);
}

}  // namespace

notes_folder::notes_folder() {
  std::string name = fs::absolute(fs::temp_directory_path() / "kernelscope-XXXXXX");
  if (mkdtemp(name.data()) == nullptr) fail("record", "cannot create {}: {}", name, std::strerror(errno));
  path_ = name;
}

notes_folder::~notes_folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::vector<std::string> notes_folder::lines() const {
  std::vector<std::string> lines;
  std::ifstream notes(file());
  for (std::string line; std::getline(notes, line);) {
    if (!line.empty() && std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
  }
  return lines;
}

void set_record_environment(const record_choices& chosen, const notes_folder& notes) {
  const fs::path captures = without_separators(captures_folder(), notes);
  set("KERNELSCOPE_TRACE", fs::absolute(chosen.folder).string());
  set("KERNELSCOPE_RECORD", chosen.ops ? "ops" : "1");
  set("KERNELSCOPE_RECORD_NOTES", notes.file().string());
  if (chosen.names) set("KERNELSCOPE_NAMES", *chosen.names);
  if (chosen.steps) set("KERNELSCOPE_TRACE_STEPS", *chosen.steps);
  // Or a second process of the command would replace the trace of the first.
  unsetenv("KERNELSCOPE_TRACE_OVERWRITE");

  put_in_front("PYTHONPATH", captures / "python_hook");
  put_at_end("LD_PRELOAD", captures / preloaded_library);
  // A program that was built with AddressSanitizer otherwise refuses to start behind any preloaded library.
  put_in_front("ASAN_OPTIONS", "verify_asan_link_order=0");
}

}  // namespace kernelscope::cli
