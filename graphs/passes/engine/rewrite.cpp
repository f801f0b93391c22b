#include "graphs/passes/engine/rewrite.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graphs/passes/engine/placement.h"

namespace hotops::graphs::passes {
namespace {

/// What the replacement stands for: the outermost node's results, and then the kept ones.
std::vector<Value*> old_results(const Match& match) {
  std::vector<Value*> results = match.root()->outputs().vec();
  results.insert(results.end(), match.kept.begin(), match.kept.end());
  return results;
}

/// Each once, in program order.
std::vector<Node*> in_order(std::vector<Node*> nodes) {
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->isBefore(b); });
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

/// Inserts a rule's replacement, and gives its results.
std::vector<Value*> build_results(const Rule& rule, const Match& match) {
  Node* place = match.graph().insertPoint();
  Node* last_old_node = place->prev();
  std::vector<Value*> results = {rule.build(match)};
  if (const size_t count = old_results(match).size(); count > 1) {
    Node* tuple = results[0]->node();
    TORCH_INTERNAL_ASSERT(tuple->kind() == prim::TupleConstruct && tuple->inputs().size() == count,
                          "the rule '", rule.description, "' must give ", count, " results");
    results = tuple->inputs().vec();
    tuple->destroy();
  }
  // An error in a new node then points at the line of the model that it came from.
  for (Node* node = last_old_node->next(); node != place; node = node->next()) {
    node->copyMetadata(match.root());
  }
  return results;
}

bool is_flag(const Value* value) { return value->type() == c10::BoolType::get(); }

/// Inserts a copy of the matched nodes with their training flag set, which no rule matches
/// again.
std::vector<Value*> copy_for_training(const Match& match) {
  Graph& graph = match.graph();
  std::unordered_map<const Value*, Value*> copies;
  if (is_flag(match.training)) copies[match.training] = graph.insertConstant(true);
  const auto copy_of = [&](Value* value) { return copies.contains(value) ? copies[value] : value; };
  for (Node* node : in_order(match.nodes)) {
    Node* copy = graph.insertNode(graph.createClone(node, copy_of));
    for (size_t i = 0; i < node->outputs().size(); ++i) copies[node->output(i)] = copy->output(i);
  }
  return c10::fmap(old_results(match), copy_of);
}

/// Inserts `if training: the matched nodes, else: their replacement`.
std::vector<Value*> build_for_both_modes(const Rule& rule, const Match& match) {
  Graph& graph = match.graph();
  Value* drops =
      is_flag(match.training) ? match.training : graph.insert(aten::Bool, {match.training});
  Node* branch = graph.insertNode(graph.create(prim::If, {drops}, 0));
  branch->copyMetadata(match.root());
  for (const bool is_training : {true, false}) {
    Block* block = branch->addBlock();
    const torch::jit::WithInsertPoint inside(block);
    for (Value* result : is_training ? copy_for_training(match) : build_results(rule, match)) {
      block->registerOutput(result);
    }
  }
  for (const Value* old : old_results(match)) branch->addOutput()->setType(old->type());
  return branch->outputs().vec();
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
    results = match.training ? build_for_both_modes(rule, match) : build_results(rule, match);
  }
  for (Node* node = last_old_node->next(); node != place; node = node->next()) {
    memory.add(node, place);
    for (Block* block : node->blocks()) {
      for (Node* nested : nodes_in(*block)) memory.add(nested, place);
    }
  }

  const auto hand_over = [&](Value* old, Value* fresh) {
    memory.replace(old, fresh);
    old->replaceAllUsesWith(fresh);
  };
  if (Value* overwritten = overwritten_by_root(match)) hand_over(overwritten, results[0]);
  const std::vector<Value*> old = old_results(match);
  for (size_t i = 0; i < old.size(); ++i) hand_over(old[i], results[i]);
}

class Rewriter {
 public:
  Rewriter(Graph& graph, const Weights& weights, const Permit& permit)
      : graph_(graph), weights_(weights), permit_(permit), memory_(graph) {}

  /// Applies each pass's late rules, or its others, until they no longer match.
  bool exhaust(const Passes& passes, bool late) {
    bool changed = false;
    for (const Pass* pass : passes) {
      if (std::ranges::count(pass->rules, late, &Rule::is_late) == 0) continue;
      while (sweep(*pass, late)) changed = true;
    }
    return changed;
  }

 private:
  /// Tries those rules once on each node.
  bool sweep(const Pass& pass, bool late) {
    bool changed = false;
    std::vector<Node*> nodes = nodes_in(*graph_.block());
    if (late) std::ranges::reverse(nodes);
    destroyed_.clear();
    for (Node* node : nodes) {
      if (destroyed_.contains(node) || node->outputs().empty()) continue;
      changed |= std::ranges::any_of(pass.rules, [&](const Rule& rule) {
        return rule.is_late == late && try_rule(pass, rule, node);
      });
    }
    // Regions only ever grow, so a fresh look may find that less is shared.
    if (changed) memory_ = Memory(graph_);
    return changed;
  }

  bool try_rule(const Pass& pass, const Rule& rule, Node* root) {
    Match match{.weights = &weights_, .memory = &memory_};
    if (!rule.pattern(root->output(0), match)) return false;
    const std::optional<Placement> placement = find_placement(match);
    if (!placement || !permit_(pass, rule, root)) return false;
    replace(rule, match, *placement, memory_);
    destroy(match.nodes);
    return true;
  }

  /// The last goes first, so that none is still in use.
  void destroy(const std::vector<Node*>& matched) {
    std::vector<Node*> nodes = in_order(matched);
    for (Node* node : with_nested(nodes)) {
      memory_.remove(node);
      destroyed_.insert(node);
    }
    for (; !nodes.empty(); nodes.pop_back()) {
      nodes.back()->destroy();
    }
  }

  Graph& graph_;
  const Weights& weights_;
  const Permit& permit_;
  Memory memory_;
  std::unordered_set<const Node*> destroyed_;  // In this sweep, perhaps before their turn.
};

}  // namespace

bool rewrite(Graph& graph, const Passes& passes, LateRules late, const Weights& weights,
             const Permit& permit) {
  bool changed = false;
  Rewriter rewriter(graph, weights, permit);
  // A later pass can clear the way for an earlier one, by fusing an in-place step.
  while (rewriter.exhaust(passes, /*late=*/false) ||
         (late == LateRules::kWith && rewriter.exhaust(passes, /*late=*/true))) {
    changed = true;
  }
  for (Node* node : nodes_in(*graph.block())) {
    if (!node->hasAttribute(c10::attr::Subgraph)) continue;
    changed |= rewrite(*node->g(c10::attr::Subgraph), passes, late, weights, permit);
  }
  return changed;
}

}  // namespace hotops::graphs::passes
