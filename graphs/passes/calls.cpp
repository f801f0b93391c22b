#include "graphs/passes/calls.h"

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <unordered_set>

namespace hotops::graphs::passes {
namespace {

/// Null unless the node is a call whose target is known, and is written in TorchScript.
GraphFunction* callee_of(Node* node) {
  const bool is_call = node->kind() == prim::CallFunction || node->kind() == prim::CallMethod;
  return is_call ? torch::jit::tryToGraphFunction(node) : nullptr;
}

std::vector<Node*> tensor_writes(Graph& graph) {
  std::vector<Node*> nodes = all_nodes(graph);
  std::erase_if(nodes, [](const Node* node) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    return !schema || !schema->is_mutable() || node->outputs().empty() ||
           node->output(0)->type()->kind() != c10::TypeKind::TensorType;
  });
  return nodes;
}

/// Folds constants and the branches that they decide, as the executor does before a first run.
/// Meanwhile each write's result is printed, so that none is taken for dead code.
void simplify(std::shared_ptr<Graph>& graph) {
  const Symbol mark = Symbol::attr("keeps_a_write");
  for (Node* write : tensor_writes(*graph)) {
    write->owningGraph()->create(prim::Print, write->outputs(), 0)->i_(mark, 1)->insertAfter(write);
  }
  torch::jit::PeepholeOptimize(graph, /*disable_shape_peepholes=*/true);
  torch::jit::ConstantPropagationImmutableTypes(graph);
  for (Node* node : all_nodes(*graph)) {
    if (node->hasAttribute(mark)) node->destroy();
  }
}

/// Loading a model drops the writes that AliasDb finds unread, and so one that is read only through
/// an undeclared alias. Behind a call, such a write was safe.
bool loses_a_write_when_loaded(Graph& graph) {
  const size_t writes = tensor_writes(graph).size();
  if (writes == 0) return false;
  const std::shared_ptr<Graph> loaded = graph.copy();
  torch::jit::EliminateDeadCode(loaded);
  return tensor_writes(*loaded).size() < writes;
}

struct CallOrder {
  void visit(GraphFunction* function) {
    if (!function || !seen.insert(function).second) return;
    function->ensure_defined();
    for (Node* node : all_nodes(*function->graph())) visit(callee_of(node));
    functions.push_back(function);
  }

  std::unordered_set<GraphFunction*> seen;
  std::vector<GraphFunction*> functions;
};

}  // namespace

std::vector<GraphFunction*> functions_of(GraphFunction& function) {
  CallOrder order;
  order.visit(&function);
  return order.functions;
}

std::vector<GraphFunction*> functions_of(const torch::jit::Module& model) {
  CallOrder order;
  for (const torch::jit::Module& module : model.modules()) {
    const c10::ClassType& type = *module.type();
    for (const auto& functions :
         {type.methods(), type.getForwardPreHooks(), type.getForwardHooks()}) {
      for (torch::jit::Function* function : functions) {
        order.visit(torch::jit::tryToGraphFunction(*function));
      }
    }
  }
  return order.functions;
}

std::shared_ptr<Graph> inline_calls(Graph& graph,
                                    const std::function<Graph*(GraphFunction*)>& body_of) {
  // libtorch's own inliner pastes in cached graphs, which hold none of our rewrites.
  std::shared_ptr<Graph> copy = graph.copy();
  bool inlined = false;
  for (Node* node : all_nodes(*copy)) {
    GraphFunction* callee = callee_of(node);
    Graph* body = callee ? body_of(callee) : nullptr;
    if (!body) continue;
    if (node->kind() == prim::CallFunction) node->removeInput(0);
    torch::jit::inlineCallTo(node, callee, body);
    inlined = true;
  }
  if (!inlined) return copy;
  simplify(copy);
  return loses_a_write_when_loaded(*copy) ? graph.copy() : copy;
}

void replace_body(GraphFunction& function, std::shared_ptr<Graph> body) {
  // Types, callers and Method handles all point at this object, and it has no way to drop its
  // executors. So it is made anew where it stands.
  c10::QualifiedName name = function.qualname();
  c10::FunctionSchema schema = function.getSchema();
  std::destroy_at(&function);
  std::construct_at(&function, std::move(name), std::move(body), nullptr)
      ->setSchema(std::move(schema));
}

}  // namespace hotops::graphs::passes
