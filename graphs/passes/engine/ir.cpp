#include "graphs/passes/engine/ir.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace hotops::graphs::passes {
namespace {

void collect_nodes(Block& block, bool with_forks, std::vector<Node*>& nodes) {
  for (Node* node : block.nodes()) {
    nodes.push_back(node);
    for (Block* nested : node->blocks()) collect_nodes(*nested, with_forks, nodes);
    if (with_forks && node->hasAttribute(c10::attr::Subgraph)) {
      collect_nodes(*node->g(c10::attr::Subgraph)->block(), with_forks, nodes);
    }
  }
}

/// From 1e17 up, a float is saved with an exponent.
bool is_saved_as_int(double number) {
  return std::abs(number) >= 1e10 && std::abs(number) < 1e17 && number == std::round(number);
}

}  // namespace

Symbol ours(const std::string& name) { return Symbol::fromQualString("hotops::" + name); }

bool is_ours(const Node* node) {
  static const Symbol kNamespace = Symbol::fromQualString("namespaces::hotops");
  return node->kind().ns() == kNamespace;
}

bool is_tensor(const Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }

bool is_dropout(const Node* node) {
  static const std::unordered_set<Symbol> kKinds = {aten::dropout,
                                                    aten::dropout_,
                                                    aten::feature_dropout,
                                                    aten::feature_dropout_,
                                                    aten::alpha_dropout,
                                                    aten::alpha_dropout_,
                                                    aten::feature_alpha_dropout,
                                                    aten::feature_alpha_dropout_};
  return kKinds.contains(node->kind()) && node->inputs().size() == 3;
}

std::vector<Node*> nodes_in(Block& block) {
  std::vector<Node*> nodes;
  collect_nodes(block, /*with_forks=*/false, nodes);
  return nodes;
}

std::vector<Node*> with_nested(std::vector<Node*> nodes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (Block* block : nodes[i]->blocks()) {
      for (Node* nested : block->nodes()) nodes.push_back(nested);
    }
  }
  return nodes;
}

std::vector<Node*> all_nodes(Graph& graph) {
  std::vector<Node*> nodes;
  collect_nodes(*graph.block(), /*with_forks=*/true, nodes);
  return nodes;
}

Node* only_reader(const Value* value) {
  Node* reader = nullptr;
  for (const torch::jit::Use& use : value->uses()) {
    if (use.user->kind() == aten::size) continue;
    if (reader || use.offset != 0) return nullptr;
    reader = use.user;
  }
  return reader;
}

Heirs with_heirs(std::vector<const Value*> values, size_t most,
                 c10::function_ref<Heirs(const torch::jit::Use&)> heirs_of) {
  std::unordered_set<const Value*> reached(values.begin(), values.end());
  for (size_t i = 0; i < values.size(); ++i) {
    const torch::jit::use_list& uses = values[i]->uses();
    if (std::max(values.size(), uses.size()) > most) return std::nullopt;
    for (const torch::jit::Use& use : uses) {
      const Node* owner = use.user->owningBlock()->owningNode();
      const bool leaves_if = use.user->kind() == prim::Return && owner && owner->kind() == prim::If;
      const Heirs heirs =
          leaves_if ? std::vector<const Value*>{owner->output(use.offset)} : heirs_of(use);
      if (!heirs) return std::nullopt;
      for (const Value* heir : *heirs) {
        if (reached.insert(heir).second) values.push_back(heir);
      }
    }
  }
  return values;
}

size_t index_of_input(const Node* node, const std::string& name) {
  return node->schema().argumentIndexWithName(name).value();
}

Value* insert_same_call(Symbol kind, Node* node) {
  Graph& graph = *node->owningGraph();
  Node* call = graph.insertNode(graph.create(kind, node->inputs(), 0));
  for (const Value* output : node->outputs()) call->addOutput()->setType(output->type());
  if (call->outputs().size() == 1) return call->output();
  return graph.insertNode(graph.createTuple(call->outputs()))->output();
}

Value* insert_changed_call(Node* node, const std::vector<torch::jit::NamedValue>& changes) {
  std::vector<torch::jit::NamedValue> arguments;
  for (const c10::Argument& argument : node->schema().arguments()) {
    arguments.emplace_back(argument.name(), node->input(arguments.size()));
  }
  for (const torch::jit::NamedValue& change : changes) {
    arguments[index_of_input(node, change.name())] = change;
  }
  return node->owningGraph()->insert(node->kind(), {}, arguments);
}

Value* insert_promotion(Value* x, Value* number) {
  Graph& graph = *x->owningGraph();
  return graph.insert(aten::to, {x, graph.insert(aten::result_type, {x, number})});
}

void protect_large_floats(Graph& graph) {
  for (Node* node : all_nodes(graph)) {
    if (node->kind() != prim::Constant) continue;
    const std::optional<c10::IValue> constant = torch::jit::toIValue(node->output());
    if (!constant || !constant->isDouble() || !is_saved_as_int(constant->toDouble())) continue;
    const torch::jit::WithInsertPoint here(node);
    const auto whole = static_cast<int64_t>(constant->toDouble());
    node->output()->replaceAllUsesWith(node->owningGraph()->insert(aten::Float, {whole}));
  }
}

}  // namespace hotops::graphs::passes
