#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <string>

#if __has_include(<execinfo.h>)
#include <execinfo.h>
#endif

namespace kernelscope::detail {

/// A name that is not mangled comes back as it is.
inline std::string demangled(const std::string& name) {
  // The demangler also accepts type codes, and would turn a C function called "f" into "float".
  if (name.compare(0, 2, "_Z") != 0) return name;
  char* plain = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  std::string result = plain != nullptr ? plain : name;
  std::free(plain);
  return result;
}

/// The callers of this function, each on a new line. A function that the program does not export appears as
/// "file(+0xOFFSET)", which addr2line resolves.
__attribute__((noinline)) inline std::string stack_trace() {
  std::string text;
#if __has_include(<execinfo.h>)
  constexpr int most_frames = 32;
  void* frames[most_frames];
  const int count = backtrace(frames, most_frames);
  char** lines = backtrace_symbols(frames, count);
  for (int i = 1; lines != nullptr && i < count; ++i) {
    std::string line = lines[i];
    const std::size_t open = line.rfind('('), plus = line.rfind('+');
    if (open < plus && plus != std::string::npos) {
      line.replace(open + 1, plus - open - 1, demangled(line.substr(open + 1, plus - open - 1)));
    }
    text += "\n  #" + std::to_string(i) + " " + line;
  }
  std::free(static_cast<void*>(lines));
#endif
  return text;
}

}  // namespace kernelscope::detail
