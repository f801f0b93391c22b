#include "graphs/passes/engine/rewrite.h"

#include <algorithm>

#include "graphs/passes/engine/placement.h"

namespace hotops::graphs::passes {
namespace {

/// Inserts a rule's replacement. Gives the outermost node's new result, and then the kept ones.
std::vector<Value*> build_results(const Rule& rule, const Match& match) {
  Value* built = rule.build(match);
  if (match.kept.empty()) return {built};
  Node* tuple = built->node();
  TORCH_INTERNAL_ASSERT(
      tuple->kind() == prim::TupleConstruct && tuple->inputs().size() == 1 + match.kept.size(),
      "the rule '", rule.description, "' must give one result more than its pattern keeps");
  std::vector<Value*> results = tuple->inputs().vec();
  tuple->destroy();
  return results;
}

void replace(const Rule& rule, const Match& match, const Placement& placement, Memory& memory) {
  Node* place = placement.place;
  for (Node* node : placement.hoisted) {
    node->moveBefore(place);
    memory.add(node, place);
  }
  Node* last_old_node = place->prev();
  std::vector<Value*> results;
  {
    const torch::jit::WithInsertPoint here(place);
    results = build_results(rule, match);
  }
  for (Node* node = last_old_node->next(); node != place; node = node->next()) {
    // An error in a new node then points at the line of the model that it came from.
    node->copyMetadata(match.root());
    memory.add(node, place);
  }

  const auto hand_over = [&](Value* old, Value* fresh) {
    memory.replace(old, fresh);
    old->replaceAllUsesWith(fresh);
  };
  if (Value* overwritten = overwritten_by_root(match)) hand_over(overwritten, results[0]);
  hand_over(match.root()->output(), results[0]);
  for (size_t i = 0; i < match.kept.size(); ++i) hand_over(match.kept[i], results[i + 1]);
}

/// The last goes first, so that none is still in use.
void destroy(std::vector<Node*> nodes, Memory& memory) {
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->isAfter(b); });
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  for (Node* node : nodes) {
    memory.remove(node);
    node->destroy();
  }
}

class Rewriter {
 public:
  Rewriter(Graph& graph, const Weights& weights, const Permit& permit)
      : graph_(graph), weights_(weights), permit_(permit), memory_(graph) {}

  /// Tries the pass once on each node. A rewrite destroys only nodes that have had their turn.
  bool sweep(const Pass& pass) {
    bool changed = false;
    for (Node* node : nodes_in(*graph_.block())) {
      if (node->outputs().size() != 1) continue;
      changed |= std::ranges::any_of(pass.rules,
                                     [&](const Rule& rule) { return try_rule(pass, rule, node); });
    }
    // Regions only ever grow, so a fresh look may find that less is shared.
    if (changed) memory_ = Memory(graph_);
    return changed;
  }

 private:
  bool try_rule(const Pass& pass, const Rule& rule, Node* root) {
    Match match{.weights = &weights_, .memory = &memory_};
    if (!rule.pattern(root->output(), match)) return false;
    const std::optional<Placement> placement = find_placement(match);
    if (!placement || !permit_(pass, rule, root)) return false;
    replace(rule, match, *placement, memory_);
    destroy(match.nodes, memory_);
    return true;
  }

  Graph& graph_;
  const Weights& weights_;
  const Permit& permit_;
  Memory memory_;
};

}  // namespace

bool rewrite(Graph& graph, const Passes& passes, const Weights& weights, const Permit& permit) {
  bool changed = false;
  Rewriter rewriter(graph, weights, permit);
  // A later pass can clear the way for an earlier one, by fusing an in-place step.
  for (bool again = true; again; changed |= again) {
    again = false;
    for (const Pass* pass : passes) {
      while (rewriter.sweep(*pass)) again = true;
    }
  }
  for (Node* node : nodes_in(*graph.block())) {
    if (!node->hasAttribute(c10::attr::Subgraph)) continue;
    changed |= rewrite(*node->g(c10::attr::Subgraph), passes, weights, permit);
  }
  return changed;
}

}  // namespace hotops::graphs::passes
