include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernelscope)
install(TARGETS kernelscope kernelscope_kernel EXPORT kernelscope)
install(DIRECTORY include/kernelscope TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT kernelscope NAMESPACE kernelscope:: FILE kernelscope-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(kernelscope-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kernelscope-config-version.cmake DESTINATION ${package_folder})
