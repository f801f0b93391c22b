#include "graphs/passes/rule.h"

#include <algorithm>

#include "graphs/passes/effects.h"

namespace hotops::graphs::passes {
namespace {

/// Destroys the matched nodes that nothing uses any more. None of them lies after the outermost.
void erase_unused(std::vector<Node*> nodes) {
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->isAfter(b); });
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  for (Node* node : nodes) {
    if (!node->hasUses()) node->destroy();
  }
}

bool try_rule(const Rule& rule, const Weights& weights, Node* root) {
  Match match{.weights = &weights};
  if (root->outputs().size() != 1 || !rule.pattern(root->output(), match) || !can_merge(match)) {
    return false;
  }
  const Node* last_old_node = root->prev();
  {
    const torch::jit::WithInsertPoint here(root);
    root->output()->replaceAllUsesWith(rule.build(match));
  }
  // An error in a new node then points at the line of the model that it came from.
  for (Node* node = root->prev(); node != last_old_node; node = node->prev()) {
    node->copyMetadata(root);
  }
  erase_unused(match.nodes);
  return true;
}

}  // namespace

std::vector<int64_t> apply_rules(const std::vector<Rule>& rules, const Weights& weights,
                                 Graph& graph) {
  std::vector<int64_t> counts(rules.size());
  for (bool changed = true; changed;) {
    changed = false;
    for (Node* node : all_nodes(graph)) {
      for (size_t i = 0; i < rules.size(); ++i) {
        if (!try_rule(rules[i], weights, node)) continue;
        ++counts[i];
        changed = true;
        break;
      }
    }
  }
  return counts;
}

}  // namespace hotops::graphs::passes
