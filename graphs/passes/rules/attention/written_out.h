// Reads a written-out attention off a graph, as the steps of hotops::stepwise_attention. Models
// put any number of these steps in any order, which no fixed pattern could list.
#pragma once

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::attention {

/// A pattern: a product with a value, of a softmax, of a product of a query and a transposed key.
bool is_written_out(Value* result, Match& match);

Value* build_stepwise(const Match& match);

}  // namespace hotops::graphs::passes::attention
