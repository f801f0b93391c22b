// Decides whether merging nodes could change what a program does.
#pragma once

#include "graphs/passes/pattern.h"

namespace hotops::graphs::passes {

/// Whether the node's result is known to share memory with nothing. A schema cannot tell: that of
/// `dropout` promises a new tensor, and in eval mode it returns its input.
bool allocates(const Node* node);

/// Whether the matched nodes can all run at the place of the outermost one, and their intermediate
/// results be dropped.
bool can_merge(const Match& match);

}  // namespace hotops::graphs::passes
