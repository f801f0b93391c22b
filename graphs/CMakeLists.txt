# hotops::graphs is libhotops_graphs.so: loading, running, measuring and rewriting saved models.
add_library(hotops_graphs SHARED)
add_library(hotops::graphs ALIAS hotops_graphs)

# hotops_graphs_sources(<group> <file>...)
# Parsing torch's headers takes longer than compiling any one file, so each group is compiled as one.
function(hotops_graphs_sources group)
  target_sources(hotops_graphs PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY hotops_graphs PROPERTIES UNITY_GROUP ${group})
endfunction()

hotops_graphs_sources(files common/atomic_file.cpp)

hotops_graphs_sources(
  passes passes/calls.cpp passes/cumsum.cpp passes/effects.cpp passes/ir.cpp passes/linear.cpp
  passes/optimize.cpp passes/pattern.cpp passes/record.cpp passes/rule.cpp passes/swiglu.cpp
  passes/swish.cpp passes/weights.cpp passes/widen.cpp)

target_include_directories(
  hotops_graphs PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
  PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(
  hotops_graphs PUBLIC hotops::ops
  PRIVATE $<TARGET_NAME_IF_EXISTS:Libtorch::cuda> CLI11::CLI11 nlohmann_json::nlohmann_json
          ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_compile_definitions(hotops_graphs PRIVATE HOTOPS_VERSION="${PROJECT_VERSION}")
# The hot loops are all in libtorch, zlib and the kernel's read().
target_compile_options(hotops_graphs PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(hotops_graphs PROPERTIES EXPORT_NAME graphs UNITY_BUILD ON
                      UNITY_BUILD_MODE GROUP)
