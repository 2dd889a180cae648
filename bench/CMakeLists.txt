# Each NAME_bench.cpp or NAME_bench.cu is a program of that name.
file(GLOB benchmarks CONFIGURE_DEPENDS *_bench.cpp *_bench.cu)
if(NOT KERNELSCOPE_BACKEND STREQUAL "cuda")
  list(FILTER benchmarks EXCLUDE REGEX "\\.cu$")
endif()
foreach(source IN LISTS benchmarks)
  cmake_path(GET source STEM name)
  kernelscope_add_program(${name} ${source})
endforeach()
