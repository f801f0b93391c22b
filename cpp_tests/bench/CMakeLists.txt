add_executable(kernel_bench kernel_bench.cpp "${PROJECT_SOURCE_DIR}/ops/matmul/cuda/plan.cpp"
               "${PROJECT_SOURCE_DIR}/ops/scan/cuda/plan.cpp")
target_link_libraries(kernel_bench PRIVATE hotops_cuda hotops_hopper)
