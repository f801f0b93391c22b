# hotops_cpu: the CPU kernels. Planning, threads and strided reads are compiled once; the inner
# loops are compiled once per instruction set.

add_library(hotops_cpu_loops INTERFACE)

# Adds a build of the inner loops, each in a namespace that ends in cpu::<isa>, as the object library
# hotops_cpu_<isa>. Further arguments are compiler flags.
function(hotops_add_isa isa vector_bytes)
  add_library(hotops_cpu_${isa} OBJECT)
  target_link_libraries(hotops_cpu_${isa} PRIVATE hotops_cpu_loops)
  target_include_directories(hotops_cpu_${isa} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(hotops_cpu_${isa} PRIVATE HOTOPS_ISA=${isa}
                             HOTOPS_VECTOR_BYTES=${vector_bytes})
  # Optimized in every build type: an inline function from a shared header that is not inlined could
  # be the copy that the linker keeps for all. Without contraction, a loop and its tail round alike.
  target_compile_options(hotops_cpu_${isa} PRIVATE -O3 -ffp-contract=off -Wno-psabi ${ARGN})
  set_target_properties(hotops_cpu_${isa} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()

add_library(hotops_cpu STATIC blocks.cpp huge_pages.cpp isa.cpp reader.cpp threads.cpp)
target_include_directories(hotops_cpu PUBLIC "${PROJECT_SOURCE_DIR}")
# By flag: given the path of the system's libgomp, CMake warns that torch's own copy hides it. That
# copy is the one to use, since its threads are torch's.
target_compile_options(hotops_cpu PRIVATE ${OpenMP_CXX_FLAGS})
target_link_libraries(hotops_cpu PRIVATE Libtorch::cpu ${OpenMP_CXX_FLAGS})
set_target_properties(hotops_cpu PROPERTIES CXX_VISIBILITY_PRESET hidden)

hotops_add_isa(baseline 16)
target_sources(hotops_cpu PRIVATE $<TARGET_OBJECTS:hotops_cpu_baseline>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  hotops_add_isa(avx2 32 -mavx2 -mfma -mf16c)
  hotops_add_isa(avx512 64 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  target_sources(hotops_cpu PRIVATE $<TARGET_OBJECTS:hotops_cpu_avx2>
                 $<TARGET_OBJECTS:hotops_cpu_avx512>)
endif()
