option(KERNELSCOPE_PYTHON "Build the Python package into python/ of the build folder" OFF)
if(NOT KERNELSCOPE_PYTHON AND NOT SKBUILD)
  return()
endif()

find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "kernelscope needs Python 3.10 or later with its headers. On Debian or Ubuntu:\n"
                      "  sudo apt-get install python3-dev\n")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "kernelscope needs nanobind:\n  ${Python_EXECUTABLE} -m pip install nanobind\n")
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# The library does not export its internal functions, so the module compiles the few that it uses. Only files that keep
# no state belong here.
foreach(file core/format core/layout core/text print/list_text print/switches report/progress)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/src/${file}.cpp)
endforeach()
nanobind_add_module(kernelscope_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
kernelscope_configure_target(kernelscope_python)
# The shared library, so that a C++ extension in the same process records into the same trace.
target_link_libraries(kernelscope_python PRIVATE kernelscope kernelscope_internal)
target_link_options(kernelscope_python PRIVATE LINKER:--exclude-libs,ALL)
set(package ${CMAKE_CURRENT_BINARY_DIR}/kernelscope)
set_target_properties(kernelscope_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                                    INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  install(TARGETS kernelscope_python DESTINATION .)
  # A wheel holds no symbolic links, so the link for -lkernelscope would become a second copy of the library. A linker
  # script takes its place, once the library's own rules have run.
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL install CODE [[
    set(link "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/$<TARGET_LINKER_FILE_NAME:kernelscope>")
    file(REMOVE "${link}")
    file(WRITE "${link}" "INPUT($<TARGET_SONAME_FILE_NAME:kernelscope>)\n")
  ]])
else()
  # Links give the build folder the wheel's layout, and make an edit to a Python file take effect at once.
  add_dependencies(kernelscope_python kernelscope_cli)
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kernelscope kernelscope/*.*)
  file(MAKE_DIRECTORY ${package})
  foreach(module IN LISTS modules)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kernelscope/${module} ${package}/${module} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/lib SYMBOLIC)
endif()
