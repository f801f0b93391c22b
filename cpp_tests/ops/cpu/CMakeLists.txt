# AVX-512's vector width in portable code, so that every machine tests that width.
hotops_add_isa(wide 64 -O1)

hotops_add_test(cpu_kernels_test SOURCES system_test.cpp LIBRARIES hotops_cpu hotops_cpu_wide)
set_target_properties(cpu_kernels_test PROPERTIES UNITY_BUILD ON)
target_compile_options(cpu_kernels_test PRIVATE -O1 -Wno-psabi) # The references are hot.

foreach(isa IN ITEMS avx2 avx512)
  if(TARGET hotops_cpu_${isa})
    add_test(NAME cpu_${isa}_shares_no_code
             COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" -DISA=${isa}
                     "-DOBJECTS=$<TARGET_OBJECTS:hotops_cpu_${isa}>" -P
                     "${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake")
  endif()
endforeach()

add_test(NAME cpu_capability_is_honoured
         COMMAND cpu_kernels_test --gtest_brief=1 --gtest_filter=CpuIsa.*)
set_tests_properties(cpu_capability_is_honoured PROPERTIES ENVIRONMENT ATEN_CPU_CAPABILITY=default)
