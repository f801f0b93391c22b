#include "graphs/passes/engine/eval_mode.h"

#include <algorithm>
#include <string>
#include <utility>

#include "graphs/passes/engine/possible.h"

namespace hotops::graphs::passes {
namespace {

using Blocks = std::unordered_set<const Block*>;

/// PyTorch's transformer layers try these first, and hold ordinary code for the other calls. That
/// of an encoder layer may hold its attention's fused kernel in turn, so the whole layer's ranks
/// higher.
int rank_of_fused_kernel(Block* block) {
  const std::vector<Node*> nodes = nodes_in(*block);
  const auto has = [&](Symbol stock, Symbol replacement) {
    return std::ranges::any_of(nodes, [&](const Node* node) {
      return node->kind() == stock || node->kind() == replacement;
    });
  };
  if (has(aten::_transformer_encoder_layer_fwd, ours("encoder_layer"))) return 2;
  return has(aten::_native_multi_head_attention, ours("multi_head_attention")) ? 1 : 0;
}

/// Goes through the code as a call would, and into both branches of an `if` that it cannot decide.
class Walk {
 public:
  Walk(const torch::jit::Module& model, const Variants& variants, bool takes_fused_kernels)
      : model_(model), variants_(variants), takes_fused_kernels_(takes_fused_kernels) {
    for (GraphFunction* function : functions_of(model)) {
      for (Node* node : all_nodes(*function->graph())) {
        called_.insert(callee_of(node));
        if (node->kind() == prim::SetAttr) assigned_.insert(node->s(c10::attr::name));
      }
    }
    enter(model);
  }

  Blocks reached() && { return std::move(reached_); }

 private:
  using Values = std::vector<Possible>;
  using Scope = std::unordered_map<const Value*, Possible>;

  /// Users call `forward` and the methods that no other calls; or, if there are none, a submodule.
  void enter(const torch::jit::Module& module) {
    for (GraphFunction* function : methods_and_hooks(module)) {
      if (function->name() != "forward" && called_.contains(function)) continue;
      call(function, {Possible::only(module._ivalue())});
    }
    if (!module.type()->methods().empty()) return;
    for (const torch::jit::Module& child : module.children()) enter(child);
  }

  Possible call(GraphFunction* function, const Values& arguments) {
    if (!std::exchange(is_in_variant_, true)) {
      const auto [first, last] = variants_.equal_range(function);
      for (auto variant = first; variant != last; ++variant) run(*variant->second, arguments);
      is_in_variant_ = false;
    }
    return run(*function->graph(), arguments);
  }

  /// A call through an interface may reach that method of any module.
  void call_any(const std::string& name) {
    if (!called_by_name_.insert(name).second) return;
    const bool was_in_variant = std::exchange(is_in_variant_, false);
    for (const torch::jit::Module& module : model_.modules()) {
      for (GraphFunction* function : methods_and_hooks(module)) {
        if (function->name() == name) call(function, {Possible::only(module._ivalue())});
      }
    }
    is_in_variant_ = was_in_variant;
  }

  Possible run(Graph& graph, const Values& arguments) {
    Scope scope;
    for (size_t i = 0; i < arguments.size(); ++i) scope[graph.inputs()[i]] = arguments[i];
    const Values results = run(graph.block(), scope);
    return results.size() == 1 ? results[0] : Possible::anything();
  }

  Values run(Block* block, Scope& scope) {
    reached_.insert(block);
    for (Node* node : block->nodes()) {
      if (node->kind() == prim::If) {
        branch(node, scope);
      } else if (Possible result = step(node, scope); node->outputs().size() == 1) {
        scope[node->output()] = std::move(result);
      }
    }
    return look_up(block->outputs(), scope);
  }

  static Values look_up(at::ArrayRef<Value*> values, const Scope& scope) {
    return c10::fmap(values, [&](const Value* value) {
      const auto found = scope.find(value);
      return found == scope.end() ? Possible::anything() : found->second;
    });
  }

  void branch(Node* node, Scope& scope) {
    const Possible condition = look_up(node->inputs(), scope)[0];
    const auto block_for = [&](bool truth) { return node->blocks()[truth ? 0 : 1]; };
    const auto is_preferred = [&](bool truth) {
      return takes_fused_kernels_ && condition.includes(truth) &&
             rank_of_fused_kernel(block_for(truth)) > rank_of_fused_kernel(block_for(!truth));
    };
    for (const Value* output : node->outputs()) scope[output] = {};
    for (const bool truth : {true, false}) {
      // In inlined code, a later branch on the same value stands for the early return.
      if (is_preferred(truth)) scope[node->input()] = Possible::only(truth);
      if (!(condition.is_open || condition.includes(truth)) || is_preferred(!truth)) continue;
      const Values results = run(block_for(truth), scope);
      for (size_t i = 0; i < results.size(); ++i) scope[node->output(i)].add(results[i]);
    }
  }

  Possible step(Node* node, Scope& scope) {
    Values inputs = look_up(node->inputs(), scope);
    const Symbol kind = node->kind();
    if (kind == prim::Constant) {
      const std::optional<c10::IValue> constant = torch::jit::toIValue(node->output());
      return constant ? Possible::only(*constant) : Possible::anything();
    }
    if (kind == prim::Uninitialized) return {};
    if (kind == prim::unchecked_cast) return inputs[0];
    if (kind == prim::GetAttr) return attribute(inputs[0], node->s(c10::attr::name));
    if (GraphFunction* callee = callee_of(node)) {
      if (kind == prim::CallFunction) inputs.erase(inputs.begin());
      return call(callee, inputs);
    }
    if (kind == prim::CallMethod && node->input(0)->type()->cast<c10::InterfaceType>()) {
      call_any(node->s(c10::attr::name));
    }
    if (node->hasAttribute(c10::attr::Subgraph)) run(*node->g(c10::attr::Subgraph), inputs);
    for (Block* body : node->blocks()) run(body, scope);
    return evaluate(node, inputs);
  }

  Possible attribute(const Possible& owners, const std::string& name) const {
    const bool is_mode = name == "training";
    Possible result{.is_open = owners.is_open || (!is_mode && assigned_.contains(name))};
    for (const c10::IValue& owner : owners.known) {
      if (!owner.isObject() || !owner.toObjectRef().type()->hasAttribute(name)) continue;
      const bool is_flag = is_mode && owner.isModule();
      result.add(Possible::only(is_flag ? false : owner.toObjectRef().getAttr(name)));
    }
    return result;
  }

  const torch::jit::Module& model_;
  const Variants& variants_;
  bool takes_fused_kernels_;
  bool is_in_variant_ = false;  // Its callees' variants are walked when the function itself calls.
  std::unordered_set<GraphFunction*> called_;
  std::unordered_set<std::string> assigned_;
  std::unordered_set<std::string> called_by_name_;
  Blocks reached_;
};

}  // namespace

EvalModes::EvalModes(const torch::jit::Module& model, const Variants& variants)
    : reached_(Walk(model, variants, /*takes_fused_kernels=*/false).reached()),
      reached_beside_fused_kernels_(Walk(model, variants, /*takes_fused_kernels=*/true).reached()) {
}

EvalMode EvalModes::of(const Block* block) const {
  if (!reached_.contains(block)) return EvalMode::kNeverRuns;
  return reached_beside_fused_kernels_.contains(block) ? EvalMode::kMayRun : EvalMode::kBypassed;
}

}  // namespace hotops::graphs::passes
