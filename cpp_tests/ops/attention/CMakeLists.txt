target_sources(ops_test PRIVATE routes_test.cpp)
