# Settles KERNELSCOPE_BACKEND (cuda, hip or none), and the runtime to link as the target kernelscope_gpu_runtime.

set(KERNELSCOPE_BACKEND ${KERNELSCOPE_GPU})
if(KERNELSCOPE_BACKEND STREQUAL "auto")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(KERNELSCOPE_BACKEND cuda)
  else()
    set(KERNELSCOPE_BACKEND none)
  endif()
endif()

add_library(kernelscope_gpu_runtime INTERFACE)
if(KERNELSCOPE_BACKEND STREQUAL "cuda")
  # Each architecture compiles every kernel again. By default there is machine code for the cards in this machine, or
  # else for Hopper, and PTX for all others, which the driver compiles at first use.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE cards RESULT_VARIABLE failed ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
    list(REMOVE_DUPLICATES cards)
    string(REPLACE "." "" cards "${cards}")
    if(failed OR NOT cards)
      set(cards 75-virtual 90-real)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${cards}" CACHE STRING "CUDA architectures")
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  target_link_libraries(kernelscope_gpu_runtime INTERFACE CUDA::cudart_static)
  target_compile_definitions(kernelscope_gpu_runtime INTERFACE KS_BACKEND_CUDA)
elseif(KERNELSCOPE_BACKEND STREQUAL "hip")
  # enable_language(HIP) fails on Debian 12, so hipcc is the C++ compiler.
  if(NOT CMAKE_CXX_COMPILER MATCHES "hipcc")
    message(FATAL_ERROR "KERNELSCOPE_GPU=hip needs -DCMAKE_CXX_COMPILER=hipcc")
  endif()
  set(KERNELSCOPE_HIP_ARCHITECTURES gfx90a CACHE STRING "AMD GPU architectures")
  list(TRANSFORM KERNELSCOPE_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE offload_flags)
  # Left alone, hipcc compiles every .cpp file for the device too; kernelscope_configure_target keeps that for .cu
  # files. Without an architecture it searches the machine for a card, even to compile host code.
  add_compile_options("SHELL:-x c++" ${offload_flags} -Wno-unused-command-line-argument)
  add_link_options(${offload_flags})
  target_compile_definitions(kernelscope_gpu_runtime INTERFACE KS_BACKEND_HIP __HIP_PLATFORM_AMD__=1)
elseif(NOT KERNELSCOPE_BACKEND STREQUAL "none")
  message(FATAL_ERROR "KERNELSCOPE_GPU is \"${KERNELSCOPE_GPU}\"; expected auto, cuda, hip or none")
endif()
message(STATUS "kernelscope GPU backend: ${KERNELSCOPE_BACKEND}")
