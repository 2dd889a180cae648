# Two libraries. Every process under `kernelscope record` loads the first, which loads the second when a graph runs.
add_library(kernelscope_ggml_preload MODULE preload.cpp symbols.cpp)
# It may not need the C++ library: loading the system's would displace a newer one that the program brings.
target_compile_options(kernelscope_ggml_preload PRIVATE -fno-exceptions -fno-rtti -fno-threadsafe-statics)
target_link_options(kernelscope_ggml_preload PRIVATE LINKER:--as-needed)
target_link_libraries(kernelscope_ggml_preload PRIVATE ${CMAKE_DL_LIBS})

set(sources capture.cpp graph.cpp library.cpp lineage.cpp model_file.cpp names.cpp plan.cpp recorder.cpp)
# libkernelscope does not export these, and they keep no state.
foreach(file core/format core/text print/list_text print/switches)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/src/${file}.cpp)
endforeach()
add_library(kernelscope_ggml_capture MODULE ${sources})
target_link_libraries(kernelscope_ggml_capture PRIVATE kernelscope kernelscope_internal)

foreach(part preload capture)
  kernelscope_configure_target(kernelscope_ggml_${part})
  set_target_properties(kernelscope_ggml_${part} PROPERTIES
    PREFIX "" OUTPUT_NAME ggml_${part} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kernelscope
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  install(TARGETS kernelscope_ggml_${part} DESTINATION ${CMAKE_INSTALL_LIBDIR}/kernelscope)
endforeach()
set_target_properties(kernelscope_ggml_capture PROPERTIES INSTALL_RPATH $ORIGIN/..)
