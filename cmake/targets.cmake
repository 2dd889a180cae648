# What all of the project's own targets share.

# Behind a precompiled header, or in joined files, g++ 12 finds overruns inside std::string and std::vector.
function(kernelscope_ignore_false_overruns target)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-array-bounds;-Wno-stringop-overread;-Wno-stringop-overflow>")
endfunction()

# Compiles a target's .cpp files of one folder as one, which parses and instantiates their headers once. So a name in an
# anonymous namespace must be unique in its folder. A file that defines a macro stays alone.
function(kernelscope_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # g++ takes an included .cpp file for a header, where a type from an anonymous namespace would be a mistake.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  kernelscope_ignore_false_overruns(${target})
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    file(STRINGS ${source} macros REGEX "^#define ")
    if(NOT macros AND NOT folder STREQUAL CMAKE_CURRENT_BINARY_DIR)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

function(kernelscope_configure_target target)
  if(KERNELSCOPE_UNITY)
    kernelscope_group_by_folder(${target})
  endif()
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CUDA_STANDARD 17 POSITION_INDEPENDENT_CODE ON)
  set(host_flags -Wall -Wextra -Wno-missing-field-initializers)
  # At -O3, g++ 13 may take the wrong case of a switch in a loop, such as that on a dtype (GCC's bug 109934).
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^13\\.")
    list(APPEND host_flags -fno-unswitch-loops)
  endif()
  if(KERNELSCOPE_WERROR)
    list(APPEND host_flags -Werror)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
  list(JOIN host_flags "," joined)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>"
                                           "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${joined}>")
  # clang finds a deprecated call inside libstdc++ 12's own stable_sort.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-deprecated-declarations>)
  if(KERNELSCOPE_SANITIZE)
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${KERNELSCOPE_SANITIZE};-fno-sanitize-recover=all>")
    target_link_options(${target} PRIVATE -fsanitize=${KERNELSCOPE_SANITIZE})
  endif()
  if(KERNELSCOPE_BACKEND STREQUAL "hip")
    get_target_property(device_sources ${target} SOURCES)
    list(FILTER device_sources INCLUDE REGEX "\\.cu$")
    # C++17, as under nvcc. ROCm 5's clang crashes on libstdc++'s C++20 headers in HIP mode, and on
    # its own device library at -O0.
    set_source_files_properties(${device_sources} PROPERTIES
      LANGUAGE CXX COMPILE_OPTIONS "-x;hip;-std=c++17;$<$<CONFIG:Debug>:-O1>")
  endif()
endfunction()

# Parsing the standard headers is a third of most files' compile time. A compiler cache does better without this.
function(kernelscope_precompile target)
  if(CMAKE_CXX_COMPILER_LAUNCHER OR KERNELSCOPE_BACKEND STREQUAL "hip")
    return()
  endif()
  kernelscope_ignore_false_overruns(${target})
  foreach(header IN LISTS ARGN)
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()

# The compiled sources as a shared library, with its own copy of the GPU runtime.
function(kernelscope_add_shared_library name)
  add_library(${name} SHARED $<TARGET_OBJECTS:kernelscope_objects>)
  kernelscope_configure_target(${name})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PUBLIC kernelscope_kernel
                                PRIVATE $<BUILD_INTERFACE:kernelscope_dependencies>
                                        $<BUILD_INTERFACE:kernelscope_gpu_runtime>)
endfunction()

# A program that uses the library as a user's would. One with a .cu source gets its own copy of the GPU runtime.
# With WITH_INTERNALS, which is for tests, it may also use the headers under src/.
function(kernelscope_add_program name)
  cmake_parse_arguments(program WITH_INTERNALS "" "" ${ARGN})
  add_executable(${name} ${program_UNPARSED_ARGUMENTS})
  kernelscope_configure_target(${name})
  if(program_WITH_INTERNALS)
    target_link_libraries(${name} PRIVATE kernelscope_with_internals kernelscope_internal)
  else()
    target_link_libraries(${name} PRIVATE kernelscope::kernelscope)
  endif()
  if(ARGN MATCHES "\\.cu(;|$)")
    target_link_libraries(${name} PRIVATE kernelscope_gpu_runtime)
  endif()
endfunction()
