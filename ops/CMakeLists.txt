# hotops_compute: every operator's computing, linked into libhotops.so and the kernel tests.
add_library(hotops_compute STATIC gate/gate.cpp gate/stock.cpp matmul/activation.cpp
            matmul/matmul.cpp matmul/stock.cpp scan/scan.cpp scan/stock.cpp)
target_include_directories(hotops_compute PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(hotops_compute PUBLIC Libtorch::cpu)
set_target_properties(hotops_compute PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_subdirectory(common/cpu)
