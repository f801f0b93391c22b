#include "cpp_tests/devices.h"
#include "cpp_tests/graphs/passes/random_programs.h"

namespace hotops::testing {
namespace {

HOTOPS_DEVICE_SUITE(RandomGraphs);

TEST_P(RandomGraphs, GiveTheSameResultsWritesAndGradients) {
  std::vector<Chain> chains;
  for (const auto& [pass, more] : RandomChains::by_pass()) {
    chains.insert(chains.end(), more.begin(), more.end());
  }
  const graphs::passes::Passes& passes = graphs::passes::all_passes();
  check_random_programs(chains, passes, passes, device());
}

}  // namespace
}  // namespace hotops::testing
