# Each family adds its files to ops_test, which works on tensors, and to cpu_kernels_test, which runs
# every build of the CPU's inner loops.
add_subdirectory(cpu)

hotops_add_test(ops_test LIBRARIES hotops_compute)
set_target_properties(ops_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

foreach(family ${HOTOPS_FAMILIES})
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${family}") # Composites have no kernels.
    add_subdirectory(${family})
  endif()
endforeach()
