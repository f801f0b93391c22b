target_sources(ops_test PRIVATE batched_test.cpp fused_test.cpp kernels_test.cpp matmul_test.cpp routes_test.cpp)
