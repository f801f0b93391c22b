target_sources(ops_test PRIVATE gate_test.cpp)
target_sources(cpu_kernels_test PRIVATE cpu_test.cpp)
