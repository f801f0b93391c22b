# A pass's tests are in rules/, where a new file needs no line here.
file(GLOB tests CONFIGURE_DEPENDS engine/*_test.cpp rules/*_test.cpp)
hotops_add_test(
  passes_test
  SOURCES models.cpp optimize_test.cpp random_graphs_test.cpp random_programs.cpp
          ${tests}
  LIBRARIES hotops::graphs nlohmann_json::nlohmann_json)
set_target_properties(passes_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
