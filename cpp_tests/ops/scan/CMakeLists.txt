add_library(affine_maps STATIC affine_maps.cpp)
target_compile_definitions(affine_maps PRIVATE HOTOPS_ISA=wide HOTOPS_VECTOR_BYTES=64)
target_compile_options(affine_maps PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1 -Wno-psabi>)
target_link_libraries(affine_maps PRIVATE hotops_cpu Libtorch::cpu)
if(HOTOPS_WITH_CUDA)
  target_sources(affine_maps PRIVATE affine_maps.cu)
  target_compile_definitions(affine_maps INTERFACE HOTOPS_AFFINE_MAPS_ON_GPU)
  target_link_libraries(affine_maps PRIVATE CUDA::cudart_static)
endif()

target_sources(ops_test PRIVATE engine_test.cpp routes_test.cpp scan_test.cpp)
target_link_libraries(ops_test PRIVATE affine_maps)
target_sources(cpu_kernels_test PRIVATE cpu_test.cpp kinds_test.cpp)
# Each of the two names its own `Build`.
set_source_files_properties(kinds_test.cpp TARGET_DIRECTORY cpu_kernels_test
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
