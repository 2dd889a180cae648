foreach(level portable avx2)
  add_test(NAME host_reduce_${level} COMMAND reduce_test --gtest_filter=host_reduce.*)
  set_tests_properties(host_reduce_${level} PROPERTIES ENVIRONMENT KERNELSCOPE_SIMD=${level})
endforeach()
