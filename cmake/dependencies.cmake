# Every dependency but zlib is used through its headers alone. They are gathered in kernelscope_dependencies.
# The system's copy comes first. One that is missing or too old is downloaded, at the version and hash given here.

set(KERNELSCOPE_DOWNLOAD_FROM https://github.com CACHE STRING
    "Where missing dependencies come from: GitHub, a mirror with its paths (file:// too), or OFF")

# Unpacks a release into the build folder, and sets `result` to its root.
function(kernelscope_download result)
  cmake_parse_arguments(arg "" "PACKAGE;REPOSITORY;TAG;SHA256" "" ${ARGN})
  set(folder ${PROJECT_BINARY_DIR}/dependencies/${arg_REPOSITORY}-${arg_TAG})
  set(advice "Install it instead. On Debian or Ubuntu:\n  sudo apt-get install ${arg_PACKAGE}\n")
  if(NOT KERNELSCOPE_DOWNLOAD_FROM)
    message(FATAL_ERROR "kernelscope needs ${arg_REPOSITORY}, and KERNELSCOPE_DOWNLOAD_FROM is off. ${advice}")
  endif()

  if(NOT EXISTS ${folder}.unpacked)
    set(url ${KERNELSCOPE_DOWNLOAD_FROM}/${arg_REPOSITORY}/archive/refs/tags/${arg_TAG}.tar.gz)
    message(STATUS "kernelscope downloads ${url}")
    file(DOWNLOAD ${url} ${folder}.tar.gz STATUS status INACTIVITY_TIMEOUT 60)
    list(POP_FRONT status failed reason)
    if(failed)
      message(FATAL_ERROR "kernelscope cannot download ${url}: ${reason}. ${advice}")
    endif()
    file(SHA256 ${folder}.tar.gz hash)
    if(NOT hash STREQUAL arg_SHA256)
      message(FATAL_ERROR "kernelscope refuses ${url}: its SHA-256 is ${hash}; expected ${arg_SHA256}. ${advice}")
    endif()
    file(ARCHIVE_EXTRACT INPUT ${folder}.tar.gz DESTINATION ${folder})
    file(TOUCH ${folder}.unpacked)
  endif()
  file(GLOB root LIST_DIRECTORIES ON ${folder}/*)
  set(${result} ${root} PARENT_SCOPE)
endfunction()

# TOO_OLD matches a line of the header in versions that will not do. FOLDER is where a release keeps its headers.
function(kernelscope_need_header header)
  cmake_parse_arguments(arg "" "TOO_OLD;FOLDER" "" ${ARGN})
  string(MAKE_C_IDENTIFIER "KERNELSCOPE_${header}" found)
  find_path(${found} ${header})
  mark_as_advanced(${found})
  set(folder ${${found}})
  set(is_too_old "")
  if(folder)
    file(STRINGS ${folder}/${header} is_too_old REGEX "^#define ${arg_TOO_OLD}$")
  endif()
  if(NOT folder OR is_too_old)
    kernelscope_download(root ${arg_UNPARSED_ARGUMENTS})
    set(folder ${root}/${arg_FOLDER})
  endif()
  target_include_directories(kernelscope_dependencies SYSTEM INTERFACE ${folder})
endfunction()

add_library(kernelscope_dependencies INTERFACE)
kernelscope_need_header(hwy/highway.h TOO_OLD "HWY_MAJOR 0" FOLDER .
  PACKAGE libhwy-dev REPOSITORY google/highway TAG 1.2.0
  SHA256 7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343)
kernelscope_need_header(fmt/core.h TOO_OLD "FMT_VERSION [1-8]...." FOLDER include
  PACKAGE libfmt-dev REPOSITORY fmtlib/fmt TAG 10.2.1
  SHA256 1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
kernelscope_need_header(CLI/Version.hpp TOO_OLD "CLI11_VERSION_MAJOR 1" FOLDER include
  PACKAGE libcli11-dev REPOSITORY CLIUtils/CLI11 TAG v2.4.2
  SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
kernelscope_need_header(nlohmann/json.hpp TOO_OLD "NLOHMANN_JSON_VERSION_MINOR ([0-9]|10)" FOLDER include
  PACKAGE nlohmann-json3-dev REPOSITORY nlohmann/json TAG v3.11.3
  SHA256 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)

find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  target_link_libraries(kernelscope_dependencies INTERFACE ZLIB::ZLIB)
else()
  kernelscope_download(zlib_root PACKAGE zlib1g-dev REPOSITORY madler/zlib TAG v1.3.1
    SHA256 17e88863f3600672ab49182f217281b6fc4d3c762bde361935e436a95214d05c)
  # zlib's own CMakeLists.txt would add tests and install rules to this project. The gz* files are for stdio.
  enable_language(C)
  file(GLOB zlib_sources ${zlib_root}/[!g]*.c)
  add_library(kernelscope_zlib STATIC ${zlib_sources})
  set_target_properties(kernelscope_zlib PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_include_directories(kernelscope_zlib SYSTEM PUBLIC ${zlib_root})
  target_link_libraries(kernelscope_dependencies INTERFACE kernelscope_zlib)
endif()

find_package(Threads REQUIRED)
target_link_libraries(kernelscope_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
