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
  const std::vector<Node*> layers(match.nodes.rbegin(), match.nodes.rend());
  const auto list_of = [&](size_t input, const c10::TypePtr& type) {
    const auto operand = [&](Node* node) { return node->input(input); };
    return graph.insertNode(graph.createList(type, c10::fmap(layers, operand)))->output();
  };
  Value* weights = list_of(1, c10::TensorType::get());
  Value* biases = list_of(2, c10::OptionalType::ofTensor());
  Value* list = graph.insert(ours("linears"), {match["x"], weights, biases});
  std::vector<Value*> results =
      graph.insertNode(graph.createListUnpack(list, layers.size()))->outputs().vec();
  std::ranges::reverse(results);
  return graph.insertNode(graph.createTuple(results))->output();
}

}  // namespace hotops::graphs::passes::linear
