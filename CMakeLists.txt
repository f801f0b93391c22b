cmake_minimum_required(VERSION 3.25)
project(hotops VERSION 0.2.0 LANGUAGES CXX)

option(HOTOPS_CUDA "Build the CUDA kernels where nvcc and a CUDA libtorch are found" ON)
option(HOTOPS_TESTS "Build the GoogleTests" ${PROJECT_IS_TOP_LEVEL})
option(HOTOPS_WERROR "Treat compiler warnings as errors" OFF)

# Each has a folder of that name in ops/, registration/ and cpp_tests/ops/.
set(HOTOPS_FAMILIES attention composite conv gate matmul norm rotary scan)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
if(SKBUILD)
  include(Wheel)
endif()
find_package(Libtorch 2.11 REQUIRED)
include(Compilers)
include(Cuda)
include(Dependencies)

add_subdirectory(ops)
add_subdirectory(registration)
add_subdirectory(graphs)
include(Install)

if(HOTOPS_TESTS)
  enable_testing()
  add_subdirectory(cpp_tests)
endif()
