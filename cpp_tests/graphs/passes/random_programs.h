// Builds random programs from the passes' patterns and their near misses, with writes, views,
// calls, branches and loops between their steps, and holds each rewritten program against its
// original. HOTOPS_TEST_PROGRAMS sets how many; a failure prints the program.
#pragma once

#include <c10/core/Device.h>

#include <map>
#include <string>
#include <vector>

#include "graphs/passes/engine/pass.h"

namespace hotops::testing {

using Choices = std::vector<std::string>;

/// An expression, as the choices for each of its steps. In a step, P stands for the one before, X
/// for the chain's operand, V for any variable and C for any constant, however extreme. Every value
/// is 4 x 4, and the names of `forward_source` can be used. Lines of statements may come before it.
using Chain = std::vector<Choices>;

/// Each pass's test file defines one of these, with chains that between them reach all its rules.
struct RandomChains {
  RandomChains(const std::string& pass, const std::vector<Chain>& chains);
  static std::map<std::string, std::vector<Chain>>& by_pass();
};

/// Expects `passes` to keep the results, writes and gradients of programs made of `chains`, in
/// float64 and in int8, and each rule of `reached` to apply somewhere.
void check_random_programs(const std::vector<Chain>& chains, const graphs::passes::Passes& passes,
                           const graphs::passes::Passes& reached, c10::Device device);

}  // namespace hotops::testing
