file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernelscope_cli ${sources})
kernelscope_configure_target(kernelscope_cli)
set_target_properties(kernelscope_cli PROPERTIES OUTPUT_NAME kernelscope)
# Parsing runs once, and optimising the parser takes longer than any other file.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(kernelscope_cli PRIVATE kernelscope_objects)
# `record` finds its captures from its own place.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(record_environment.cpp PROPERTIES COMPILE_DEFINITIONS KS_BIN_TO_LIB="${bin_to_lib}")
add_dependencies(kernelscope_cli kernelscope_ggml_preload kernelscope_ggml_capture)
install(TARGETS kernelscope_cli)
