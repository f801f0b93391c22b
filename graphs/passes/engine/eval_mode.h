// Which parts of a model's code can run in eval mode, as far as that is known without running it.
//
// Follows the calls from the top module's methods with `training` false and the other attributes as
// they are, and leaves out each branch that these and the constants rule out.
#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "graphs/passes/engine/calls.h"
#include "hotops/optimize.h"

namespace hotops::graphs::passes {

/// Graphs that do what a function does, and take the same arguments.
using Variants = std::unordered_multimap<GraphFunction*, std::shared_ptr<Graph>>;

class EvalModes {
 public:
  explicit EvalModes(const torch::jit::Module& model, const Variants& variants = {});

  /// For a block in one of `functions_of(model)`, or in one of the variants.
  EvalMode of(const Block* block) const;

 private:
  std::unordered_set<const Block*> reached_;
  std::unordered_set<const Block*> reached_beside_fused_kernels_;
};

}  // namespace hotops::graphs::passes
