find_package(GTest REQUIRED)
include(GoogleTest)

# The library with its internal names exported too. Linking the objects instead would merge the library's GPU runtime
# with the test's, and hide whatever goes wrong between the two in a user's program.
kernelscope_add_shared_library(kernelscope_with_internals)
set(all_names ${CMAKE_CURRENT_SOURCE_DIR}/support/exports.map)
target_link_options(kernelscope_with_internals PRIVATE LINKER:--version-script=${all_names})
set_target_properties(kernelscope_with_internals PROPERTIES LINK_DEPENDS ${all_names})

# Takes the arguments of kernelscope_add_program.
function(kernelscope_add_test name)
  kernelscope_add_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${name} PRIVATE KS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # The tests' own host code is not worth optimising: it compiles three times faster this way.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O0>)
  if(NOT KERNELSCOPE_BACKEND STREQUAL "hip")
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

# Each folder gives FOLDER_test from its *_test.cpp files and FOLDER_gpu_test from its *_test.cu files. A folder's own
# CMakeLists.txt adds whatever else it needs.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS folders)
  file(GLOB host_tests CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  file(GLOB device_tests CONFIGURE_DEPENDS ${folder}/*_test.cu)
  if(host_tests)
    kernelscope_add_test(${folder}_test WITH_INTERNALS ${host_tests})
  endif()
  if(device_tests AND NOT KERNELSCOPE_BACKEND STREQUAL "none")
    kernelscope_add_test(${folder}_gpu_test WITH_INTERNALS ${device_tests})
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
