target_sources(ops_test PRIVATE matmul_test.cpp routes_test.cpp)
