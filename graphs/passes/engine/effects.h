// What one node may do besides computing its results. The schemas of our operators say all of it.
// Those of stock operators leave much out, and those of other libraries are not relied on at all.
#pragma once

#include <vector>

#include "graphs/passes/engine/ir.h"

namespace hotops::graphs::passes {

/// Whether a value of this type is a tensor, or may have one inside.
bool holds_tensors(const c10::Type& type);

/// Whether the node's results are known to share memory with nothing. A stock schema cannot tell:
/// that of `dropout` promises a new tensor, and in eval mode it returns its input.
bool allocates(const Node* node);

/// Whether the node runs code that is out of sight: a call, a fork, or another library's operator.
/// It may write to any tensor that it is given, keep it, or return one that it kept.
bool runs_unknown_code(const Node* node);

/// The inputs that the node may write to.
std::vector<Value*> written_inputs(Node* node);

/// The node's inputs and results that may share memory with one another once it has run.
std::vector<Value*> linked_values(Node* node);

/// Calls, nested blocks and switches of the grad mode: nothing moves across these. A check that
/// can only raise an error is none.
bool is_barrier(const Node* node);

}  // namespace hotops::graphs::passes
