hotops_add_test(registration_test SOURCES public_header_test.cpp LIBRARIES hotops::ops)

# An operator for the Python tests. libhotops.so hides the shared code, so it is compiled in again.
set(common "${PROJECT_SOURCE_DIR}/registration/common")
add_library(operator_under_test MODULE add_norm.cpp ${common}/autograd.cpp ${common}/vmap.cpp)
target_include_directories(operator_under_test PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(operator_under_test PRIVATE Libtorch::cpu nlohmann_json::nlohmann_json)
target_compile_options(operator_under_test PRIVATE -O0)
set_target_properties(operator_under_test PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON)
