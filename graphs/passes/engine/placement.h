// Decides whether the nodes of a match can run as one, and where in their block.
#pragma once

#include <optional>
#include <vector>

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes {

struct Placement {
  /// The replacement goes just before this node: the outermost one, or an earlier one that uses a
  /// kept result.
  Node* place;
  /// Constants, attribute reads, transposed weights and lists that it needs and that come later, in
  /// the order in which to move them there.
  std::vector<Node*> hoisted = {};
};

/// Empty if merging the nodes, and dropping their intermediate results, could change what the
/// program does.
std::optional<Placement> find_placement(const Match& match);

/// The intermediate result that the outermost operator overwrites, as `relu_` does, or null. What
/// reads it afterwards sees the final result.
Value* overwritten_by_root(const Match& match);

}  // namespace hotops::graphs::passes
