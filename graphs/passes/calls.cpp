#include "graphs/passes/calls.h"

#include <torch/csrc/jit/passes/constant_propagation.h>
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
  if (inlined) {
    // The executor takes these two steps too, before a first run.
    torch::jit::PeepholeOptimize(copy, /*disable_shape_peepholes=*/true);
    torch::jit::ConstantPropagationImmutableTypes(copy);
  }
  return copy;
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
