# Runs before project(), whose own message for a missing compiler names no package.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(KERNELSCOPE_ANY_COMPILER NAMES c++ g++ clang++)
  if(NOT KERNELSCOPE_ANY_COMPILER)
    message(FATAL_ERROR "kernelscope needs a C++ compiler. On Debian or Ubuntu:\n  sudo apt-get install g++\n")
  endif()
endif()
