# `kernelscope record` puts this folder in front of PYTHONPATH. It needs no Python to build.
configure_file(sitecustomize.py ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kernelscope/python_hook/sitecustomize.py COPYONLY)
install(FILES sitecustomize.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/kernelscope/python_hook)
