#pragma once

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::conv {

/// A scripted batch norm checks the number of its input's dims, and in training its shape too, and
/// counts its calls. This adds that code to a match of a convolution and such a norm, whose flag is
/// `match.training`. It fails if anything else that computes lies between the convolution and the
/// outermost node.
bool take_bookkeeping(Node* convolution, Match& match);

}  // namespace hotops::graphs::passes::conv
