file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernelscope_cli ${sources})
kernelscope_configure_target(kernelscope_cli)
set_target_properties(kernelscope_cli PROPERTIES OUTPUT_NAME kernelscope)
# Parsing runs once, and optimising the parser takes longer than any other file.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(kernelscope_cli PRIVATE kernelscope_objects)
install(TARGETS kernelscope_cli)
