# hotops_add_test(<name> SOURCES <file>... LIBRARIES <target>...)
# One CTest entry per program, since loading libtorch takes longer than most cases do.
function(hotops_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} Libtorch::cpu
                        $<TARGET_NAME_IF_EXISTS:Libtorch::cuda> GTest::gtest_main)
  # The tests' own code is never hot, and optimizing torch's headers doubles the build time.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

add_test(NAME cuda_choices
         COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/mock_toolkit" -P
                 "${PROJECT_SOURCE_DIR}/cmake/tests/cuda_choices.cmake")

add_subdirectory(ops)
add_subdirectory(registration)
add_subdirectory(graphs)
if(HOTOPS_WITH_HOPPER)
  add_subdirectory(bench)
endif()
