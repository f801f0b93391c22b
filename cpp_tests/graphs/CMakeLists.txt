add_subdirectory(passes)
# These share the passes' small models, and the time that torch's headers take to compile.
target_sources(passes_test PRIVATE verify/command_test.cpp verify/verify_test.cpp)

hotops_add_test(graphs_api_test SOURCES api_test.cpp LIBRARIES hotops::graphs)

# Linked as torch's extension builder links them: to the Python bindings too, where they exist.
add_library(hotops_test_plugin MODULE plugin.cpp)
target_link_libraries(hotops_test_plugin PRIVATE Libtorch::cpu)
file(GLOB bindings "${Libtorch_ROOT_DIR}/lib/libtorch_python.so")
target_link_options(hotops_test_plugin PRIVATE LINKER:--no-as-needed)
target_link_libraries(hotops_test_plugin PRIVATE ${bindings})
target_compile_options(hotops_test_plugin PRIVATE -O0)

# The example in the manual, which graphs/tests/test_models.py runs.
set(manual "${PROJECT_SOURCE_DIR}/docs/cpp.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manual}")
file(READ "${manual}" page)
string(REGEX MATCH "```cpp\n([^`]*)```" example "${page}")
file(CONFIGURE OUTPUT manual_example.cpp CONTENT "@CMAKE_MATCH_1@" @ONLY)
add_executable(manual_example "${CMAKE_CURRENT_BINARY_DIR}/manual_example.cpp")
target_link_libraries(manual_example PRIVATE hotops::graphs)
target_compile_options(manual_example PRIVATE -O0)
