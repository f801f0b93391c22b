add_subdirectory(cpu)

hotops_add_test(ops_test SOURCES gate_test.cpp matmul_test.cpp routes_test.cpp scan_test.cpp
                LIBRARIES hotops_compute)
set_target_properties(ops_test PROPERTIES UNITY_BUILD ON)
