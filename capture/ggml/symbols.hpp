#pragma once

namespace kernelscope::ggml {

/// The function that `caller` would have reached if this library had not been preloaded. Aborts if there is none, as
/// the dynamic linker would have.
void* next_definition(const char* name, const void* caller);

/// A function of the library that holds `address`, or of one that it needs. Null if there is none.
void* defined_beside(void* address, const char* name);

/// A function of the library that records, which the first call loads. Null, with a note, if it cannot be loaded.
void* capture_function(const char* name);

}  // namespace kernelscope::ggml
