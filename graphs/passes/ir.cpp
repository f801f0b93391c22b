#include "graphs/passes/ir.h"

#include <algorithm>

namespace hotops::graphs::passes {
namespace {

void collect_nodes(torch::jit::Block* block, std::vector<Node*>& nodes) {
  for (Node* node : block->nodes()) {
    nodes.push_back(node);
    for (torch::jit::Block* nested : node->blocks()) collect_nodes(nested, nodes);
    if (node->hasAttribute(c10::attr::Subgraph)) {
      collect_nodes(node->g(c10::attr::Subgraph)->block(), nodes);
    }
  }
}

/// Whether the user neither writes to the value nor lets anything else reach it.
bool only_reads(const torch::jit::Use& use) {
  const c10::FunctionSchema* schema = use.user->maybeSchema();
  return schema && use.offset < schema->arguments().size() &&
         !schema->arguments()[use.offset].alias_info();
}

}  // namespace

std::vector<Node*> all_nodes(Graph& graph) {
  std::vector<Node*> nodes;
  collect_nodes(graph.block(), nodes);
  return nodes;
}

std::optional<double> constant_number(const Value* value) {
  const std::optional<c10::IValue> constant = torch::jit::toIValue(value);
  if (!constant) return std::nullopt;
  if (constant->isInt() || constant->isDouble()) return constant->toScalar().toDouble();
  if (!constant->isTensor()) return std::nullopt;

  // A trace can write to a tensor that it captured, and that is then a constant in name only.
  const at::Tensor& tensor = constant->toTensor();
  if (tensor.dim() != 0 || tensor.is_complex() || !std::ranges::all_of(value->uses(), only_reads)) {
    return std::nullopt;
  }
  return tensor.item<double>();
}

Value* insert_promotion(Value* x, Value* number) {
  Graph& graph = *x->owningGraph();
  return graph.insert(aten::to, {x, graph.insert(aten::result_type, {x, number})});
}

}  // namespace hotops::graphs::passes
