// Reads a written-out RMS norm off a graph, as the steps of hotops::stepwise_rms_norm.
#pragma once

#include <vector>

#include "graphs/passes/engine/pass.h"

namespace hotops::graphs::passes::norm {

/// A constant that names float16, bfloat16, float32 or float64.
Pattern floating_dtype();

/// `x.to(dtype)`
Pattern cast_of(const Pattern& x, const Pattern& dtype);

/// One rule finds the division by the root mean square. Each of the others adds a step around it.
std::vector<Rule> written_out_rules();

}  // namespace hotops::graphs::passes::norm
