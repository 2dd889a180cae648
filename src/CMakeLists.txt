# Sources are found by pattern, so a new reader or fault pattern is one new file.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
if(KERNELSCOPE_BACKEND STREQUAL "none")
  list(FILTER sources EXCLUDE REGEX "/src/backend/gpu/")
else()
  list(FILTER sources EXCLUDE REGEX "/src/backend/none/")
endif()
kernelscope_embed_page(${CMAKE_CURRENT_BINARY_DIR}/diff_page.cpp)
list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/diff_page.cpp)

add_library(kernelscope_kernel INTERFACE)
add_library(kernelscope::kernel ALIAS kernelscope_kernel)
set_target_properties(kernelscope_kernel PROPERTIES EXPORT_NAME kernel)
target_compile_features(kernelscope_kernel INTERFACE cxx_std_17)
target_include_directories(kernelscope_kernel INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# The headers under src/, for the project's own targets.
add_library(kernelscope_internal INTERFACE)
target_include_directories(kernelscope_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kernelscope_internal INTERFACE kernelscope_kernel kernelscope_dependencies)
target_compile_definitions(kernelscope_internal INTERFACE KS_VERSION="${PROJECT_VERSION}")

# Compiled once, for the shared library and for the command line, which is one self-contained file.
add_library(kernelscope_objects OBJECT ${sources})
kernelscope_configure_target(kernelscope_objects)
target_link_libraries(kernelscope_objects PUBLIC kernelscope_internal kernelscope_gpu_runtime)
target_compile_options(kernelscope_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
# These leave their loops to the compiler, which vectorises a condition only if no comparison needs to trap.
file(GLOB sweeps backend/cpu/sweep/*.cpp)
set_source_files_properties(${sweeps} PROPERTIES COMPILE_OPTIONS -fno-trapping-math SKIP_PRECOMPILE_HEADERS ON)
kernelscope_precompile(kernelscope_objects algorithm array atomic charconv cmath functional map memory mutex optional
                       set span stdexcept string unordered_map vector)

kernelscope_add_shared_library(kernelscope)
add_library(kernelscope::kernelscope ALIAS kernelscope)
set_target_properties(kernelscope PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
kernelscope_export_only(kernelscope ${KERNELSCOPE_PUBLIC_NAMES})
