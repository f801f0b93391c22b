#include "graphs/passes/rules/linear/siblings.h"

#include <algorithm>

namespace hotops::graphs::passes::linear {
namespace {

/// How many nodes back a sibling may be. That keeps the time linear, and no result is made long
/// before it is needed.
constexpr int kMostNodesApart = 200;

}  // namespace

Pattern siblings(size_t count) {
  const Symbol kind = ours("linear");
  const Pattern sibling = op(kind, {named("x", any()), any(), any(), constant("none")});
  return [=](Value* value, Match& match) {
    if (!sibling(value, match) || match["x"]->uses().size() < count) return false;
    const Node* start = match.root()->owningBlock()->param_node();
    Node* node = match.root()->prev();
    for (int i = 0; i < kMostNodesApart && node != start && match.nodes.size() < count; ++i) {
      if (node->kind() == kind) either({kept(sibling)})(node->output(), match);
      node = node->prev();
    }
    return match.nodes.size() == count;
  };
}

Value* build_siblings(const Match& match) {
  Graph& graph = match.graph();
  std::vector<torch::jit::NamedValue> arguments = {match["x"]};
  for (Node* layer : match.nodes) {
    arguments.insert(arguments.begin() + 1, {layer->input(1), layer->input(2)});
  }
  // The operator always has three results. The match wants only its own, and the last one first.
  Node* all = graph.insert(ours("linears"), arguments)->node();
  std::vector<Value*> results = all->inputs().slice(0, match.nodes.size()).vec();
  all->destroy();
  std::ranges::reverse(results);
  return graph.insertNode(graph.createTuple(results))->output();
}

}  // namespace hotops::graphs::passes::linear
