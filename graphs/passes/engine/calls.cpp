#include "graphs/passes/engine/calls.h"

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <algorithm>
#include <unordered_set>

#include "graphs/passes/engine/effects.h"

namespace hotops::graphs::passes {
namespace {

/// The operators that write, and whose tensor result may go unused.
std::vector<Node*> tensor_writes(Graph& graph) {
  std::vector<Node*> nodes = all_nodes(graph);
  std::erase_if(nodes, [](Node* node) {
    return !node->maybeSchema() || node->outputs().empty() ||
           node->output(0)->type()->kind() != c10::TypeKind::TensorType ||
           written_inputs(node).empty();
  });
  return nodes;
}

/// Folds constants, the branches that they decide, and the tuples in which layers hand over their
/// results, as the executor does before a first run. Meanwhile each write's result is printed, so
/// that none is taken for dead code.
void simplify(std::shared_ptr<Graph>& graph) {
  const Symbol mark = Symbol::attr("keeps_a_write");
  for (Node* write : tensor_writes(*graph)) {
    write->owningGraph()->create(prim::Print, write->outputs(), 0)->i_(mark, 1)->insertAfter(write);
  }
  torch::jit::LowerSimpleTuples(graph);
  torch::jit::PeepholeOptimize(graph, /*disable_shape_peepholes=*/true);
  torch::jit::ConstantPropagationImmutableTypes(graph);
  for (Node* node : all_nodes(*graph)) {
    if (node->hasAttribute(mark)) node->destroy();
  }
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

GraphFunction* callee_of(Node* node) {
  const bool is_call = node->kind() == prim::CallFunction || node->kind() == prim::CallMethod;
  return is_call ? torch::jit::tryToGraphFunction(node) : nullptr;
}

std::vector<GraphFunction*> methods_and_hooks(const torch::jit::Module& module) {
  const c10::ClassType& type = *module.type();
  std::vector<GraphFunction*> found;
  for (const auto& functions :
       {type.methods(), type.getForwardPreHooks(), type.getForwardHooks()}) {
    for (torch::jit::Function* function : functions) {
      if (GraphFunction* scripted = torch::jit::tryToGraphFunction(*function)) {
        found.push_back(scripted);
      }
    }
  }
  return found;
}

std::vector<GraphFunction*> functions_of(GraphFunction& function) {
  CallOrder order;
  order.visit(&function);
  return order.functions;
}

std::vector<GraphFunction*> functions_of(const torch::jit::Module& model) {
  CallOrder order;
  for (const torch::jit::Module& module : model.modules()) {
    for (GraphFunction* function : methods_and_hooks(module)) order.visit(function);
  }
  return order.functions;
}

bool loses_a_write_when_loaded(Graph& graph) {
  const std::vector<Node*> writes = tensor_writes(graph);
  // Dead code ends in a result that nothing uses.
  if (std::ranges::all_of(writes, [](const Node* write) { return write->hasUses(); })) return false;
  const std::shared_ptr<Graph> loaded = graph.copy();
  torch::jit::EliminateDeadCode(loaded);
  return tensor_writes(*loaded).size() < writes.size();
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
  if (!inlined) return nullptr;
  simplify(copy);
  return loses_a_write_when_loaded(*copy) ? nullptr : copy;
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
