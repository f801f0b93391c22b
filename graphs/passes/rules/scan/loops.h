#pragma once

#include <vector>

#include "graphs/passes/engine/pass.h"

namespace hotops::graphs::passes::scan {

/// For `h = a[:, t] * h + b[:, t]` and a `stack` of the states: as a loop, and as tracing unrolls
/// it.
std::vector<Rule> loop_rules();

}  // namespace hotops::graphs::passes::scan
