hotops_add_test(
  passes_test
  SOURCES command_test.cpp cumsum_test.cpp effects_test.cpp linear_test.cpp models.cpp
          optimize_test.cpp random_graphs_test.cpp swiglu_test.cpp swish_test.cpp
  LIBRARIES hotops::graphs nlohmann_json::nlohmann_json)
set_target_properties(passes_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
