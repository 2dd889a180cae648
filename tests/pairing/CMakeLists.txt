# A tensor-parallel program for test_mpi.py, which skips without it.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  kernelscope_add_program(parallel_mlp parallel_mlp.cpp)
  target_link_libraries(parallel_mlp PRIVATE MPI::MPI_CXX)
endif()
