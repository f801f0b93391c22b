// Where a network may run channels-last, because nothing can tell.
#pragma once

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::conv {

/// Whether a convolution is the first that a function's argument meets. Later ones follow the
/// layout of their input.
bool starts_a_network(const Node* block);

/// Whether a value's strides only pass through convolutions, pooling and element-wise steps, and
/// always end in a step whose result is the same for any strides.
bool has_unseen_layout(const Value* start, const Match& match);

}  // namespace hotops::graphs::passes::conv
