# Each NAME_bench.cpp or NAME_bench.cu is a program of that name.
file(GLOB benchmarks CONFIGURE_DEPENDS *_bench.cpp *_bench.cu)
if(NOT KERNELSCOPE_BACKEND STREQUAL "cuda")
  list(FILTER benchmarks EXCLUDE REGEX "\\.cu$")
endif()
foreach(source IN LISTS benchmarks)
  cmake_path(GET source STEM name)
  kernelscope_add_program(${name} ${source})
endforeach()

# What bench/faults/refit.py runs.
add_executable(rejudge faults/rejudge.cpp)
kernelscope_configure_target(rejudge)
target_link_libraries(rejudge PRIVATE kernelscope_objects)
