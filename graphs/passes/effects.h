// Decides whether merging nodes could change what a program does.
#pragma once

#include "graphs/passes/pattern.h"

namespace hotops::graphs::passes {

/// Whether the node's result is known to share memory with nothing. A schema cannot tell: that of
/// `dropout` promises a new tensor, and in eval mode it returns its input.
bool allocates(const Node* node);

/// An operand that our operator may save for its backward pass, where stock saves something made
/// from it. It matches only if the function does not go on to write to it, which would spoil that.
Pattern saved_for_backward(Pattern pattern);

/// Whether the matched nodes can all run at the place of the outermost one, and their intermediate
/// results be dropped.
bool can_merge(const Match& match);

}  // namespace hotops::graphs::passes
