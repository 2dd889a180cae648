#include "symbols.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "note.hpp"

namespace kernelscope::ggml {
namespace {

constexpr char capture_library[] = "ggml_capture.so";

Dl_info object_at(const void* address) {
  Dl_info object{};
  dladdr(address, &object);
  return object;
}

Dl_info this_library() { return object_at(capture_library); }

void* defined_in(const char* path, const char* name) {
  void* library = path == nullptr ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* found = dlsym(library, name);
  dlclose(library);
  return object_at(found).dli_fbase == this_library().dli_fbase ? nullptr : found;
}

/// Null past the last one.
const char* loaded_library(int index) {
  struct search {
    int left;
    const char* path;
  } wanted{index, nullptr};
  const auto visit = [](dl_phdr_info* library, std::size_t, void* data) {
    search& state = *static_cast<search*>(data);
    if (state.left-- > 0) return 0;
    state.path = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(visit, &wanted);
  return wanted.path;
}

void* capture = nullptr;

void load_capture() {
  char own_path[PATH_MAX], path[PATH_MAX + sizeof capture_library];
  if (realpath(this_library().dli_fname, own_path) == nullptr) {
    return note("ggml is not recorded: cannot find ", this_library().dli_fname);
  }
  *std::strrchr(own_path, '/') = '\0';
  std::snprintf(path, sizeof path, "%s/%s", own_path, capture_library);
  capture = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (capture == nullptr) note("ggml is not recorded: ", dlerror());
}

}  // namespace

void* next_definition(const char* name, const void* caller) {
  if (void* found = dlsym(RTLD_NEXT, name)) return found;
  // A library that was opened with RTLD_LOCAL, as by ctypes, has a scope of its own.
  if (void* found = defined_in(object_at(caller).dli_fname, name)) return found;
  // After a tail call, the return address is in another library than the call was.
  for (int index = 0; const char* path = loaded_library(index); ++index) {
    if (void* found = defined_in(path, name)) return found;
  }
  std::fprintf(stderr, "kernelscope: the program called %s, which none of its libraries defines\n", name);
  std::abort();
}

void* defined_beside(void* address, const char* name) { return defined_in(object_at(address).dli_fname, name); }

void* capture_function(const char* name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_capture);
  return capture == nullptr ? nullptr : dlsym(capture, name);
}

}  // namespace kernelscope::ggml
