add_subdirectory(common/cpu)

# hotops_compute: every operator's computing, linked into libhotops.so and the kernel tests.
add_library(
  hotops_compute STATIC
  common/device.cpp common/tensors.cpp
  gate/gate.cpp gate/stock.cpp
  matmul/activation.cpp matmul/hopper.cpp matmul/matmul.cpp matmul/route.cpp matmul/stock.cpp
  matmul/cuda/plan.cpp
  scan/route.cpp scan/scan.cpp scan/stock.cpp scan/cuda/plan.cpp)
target_include_directories(hotops_compute PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(hotops_compute PUBLIC Libtorch::cpu PRIVATE hotops_cpu)
target_compile_definitions(hotops_compute PRIVATE HOTOPS_WITH_CUDA=$<BOOL:${HOTOPS_WITH_CUDA}>
                           HOTOPS_WITH_HOPPER=$<BOOL:${HOTOPS_WITH_HOPPER}>)
target_compile_options(hotops_compute PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(hotops_compute PROPERTIES CXX_VISIBILITY_PRESET hidden)

# The CUDA kernels know nothing of torch. The runtime is linked statically, so that the library loads
# where neither a toolkit nor a driver is installed.
function(hotops_add_kernels name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PUBLIC CUDA::cudart_static)
  set_target_properties(${name} PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(hotops_compute PRIVATE ${name})
endfunction()

if(HOTOPS_WITH_CUDA)
  hotops_add_kernels(hotops_cuda common/cuda/probe.cu gate/cuda/gate.cu scan/cuda/scan.cu)
  target_link_libraries(hotops_compute PUBLIC Libtorch::cuda)
endif()
set(HOTOPS_BUILT_FOR_HOPPER ${HOTOPS_WITH_HOPPER} CACHE INTERNAL "For the Python tests")
if(HOTOPS_WITH_HOPPER)
  hotops_add_kernels(hotops_hopper matmul/cuda/matmul.cu)
  set_target_properties(hotops_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
endif()
