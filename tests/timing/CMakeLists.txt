kernelscope_add_program(profiled_program profiled_program.cpp)
target_link_libraries(profiled_program PRIVATE Threads::Threads)

# Not linked to the library: compiled out, the profiler must need nothing from it.
add_executable(unprofiled_program profiled_program.cpp)
kernelscope_configure_target(unprofiled_program)
target_compile_definitions(unprofiled_program PRIVATE KS_NO_PROFILE)
target_link_libraries(unprofiled_program PRIVATE kernelscope::kernel Threads::Threads)

if(KERNELSCOPE_BACKEND STREQUAL "cuda")
  add_library(nvtx_listener MODULE nvtx_listener.cpp)
  kernelscope_configure_target(nvtx_listener)
  target_include_directories(nvtx_listener SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
