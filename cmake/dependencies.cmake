# Every dependency but zlib is used through its headers alone. They are gathered in kernelscope_dependencies.

add_library(kernelscope_dependencies INTERFACE)
set(missing_packages "")

function(kernelscope_need_header header package)
  string(MAKE_C_IDENTIFIER "KERNELSCOPE_${header}" folder)
  find_path(${folder} ${header})
  mark_as_advanced(${folder})
  if(${folder})
    target_include_directories(kernelscope_dependencies SYSTEM INTERFACE ${${folder}})
  else()
    set(missing_packages "${missing_packages} ${package}" PARENT_SCOPE)
  endif()
endfunction()

kernelscope_need_header(hwy/highway.h libhwy-dev)
kernelscope_need_header(fmt/core.h libfmt-dev)
kernelscope_need_header(CLI/CLI.hpp libcli11-dev)
kernelscope_need_header(nlohmann/json.hpp nlohmann-json3-dev)
find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  string(APPEND missing_packages " zlib1g-dev")
endif()
if(missing_packages)
  message(FATAL_ERROR "kernelscope needs packages that are missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install${missing_packages}\n")
endif()

find_package(Threads REQUIRED)
target_link_libraries(kernelscope_dependencies INTERFACE ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
