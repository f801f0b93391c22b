// Runs passes over a whole model, callees first. A function is rewritten as it stands, and then
// once more with its calls inlined. The inlined form is kept only if it allowed a further rewrite,
// so the model keeps its structure, and its code stays small, wherever no fusion crosses a call.
// Late rules wait for the inlined form.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "graphs/passes/engine/eval_mode.h"
#include "graphs/passes/engine/rewrite.h"
#include "hotops/optimize.h"

namespace hotops::graphs::passes {

/// Works out the new bodies of a model's functions, on copies.
class Plan {
 public:
  /// Makes at most `limit` rewrites.
  Plan(const torch::jit::Module& model, Passes passes, size_t limit = SIZE_MAX);

  OptimizeReport report() const;

  /// Gives the model's functions their new bodies.
  void carry_out() const;

 private:
  struct Step {
    const Pass* pass;
    const Rule* rule;
    const GraphFunction* function;
    const Block* block;  ///< In one of `variants_`.
    torch::jit::SourceRange source;
  };

  void visit(GraphFunction* function, bool may_change);
  void rewrite_body(GraphFunction* function, const std::shared_ptr<Graph>& body, LateRules late);
  std::vector<RewritePlace> places() const;

  torch::jit::Module model_;
  Passes passes_;
  size_t limit_;
  Weights weights_;
  std::vector<Step> steps_;
  std::vector<std::string> notes_;
  Variants variants_;
  std::unordered_map<GraphFunction*, std::shared_ptr<Graph>> inlined_;
  std::unordered_map<GraphFunction*, std::shared_ptr<Graph>> new_bodies_;
};

}  // namespace hotops::graphs::passes
