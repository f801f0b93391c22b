// Whether anything could tell how a residual sum is laid out.
#pragma once

#include "graphs/passes/engine/memory.h"

namespace hotops::graphs::passes::norm {

/// Whether a `residual_norm` passes its terms' strides on to its results, and all code that gets
/// those is known to do the same with any others. A caller's code is not.
bool may_become_contiguous(const Node* residual_norm, const Memory& memory);

}  // namespace hotops::graphs::passes::norm
