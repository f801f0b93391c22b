// Runs the passes over a whole model, callees first. A function is rewritten as it stands, and then
// once more with its calls inlined. The inlined form is kept only if it allowed a further rewrite,
// so the model keeps its structure, and its code stays small, wherever no fusion crosses a call.
#include "hotops/optimize.h"

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graphs/common/text.h"
#include "graphs/passes/calls.h"
#include "graphs/passes/rule.h"

namespace hotops::graphs {
namespace passes {
namespace {

struct Pass {
  std::string name;
  std::vector<Rule> rules;
};

/// Where two passes could take one node, the first is the one that saves more. The product in
/// `cumsum(swish(x) * mask)` is a mask, not a gate, and half a swiglu is not an activation.
const std::vector<Pass>& all_passes() {
  static const std::vector<Pass> kPasses = {{"swish", swish_rules()},
                                            {"cumsum", cumsum_rules()},
                                            {"swiglu", swiglu_rules()},
                                            {"linear", linear_rules()}};
  return kPasses;
}

/// TorchScript carries out `with autocast` by inserting casts before the stock operators that it
/// knows, in that function and in all that it calls. Ours would get none.
bool uses_autocast(const GraphFunction& function) {
  return std::ranges::any_of(all_nodes(*function.graph()), [](const Node* node) {
    if (node->kind() != prim::Enter) return false;
    const auto type = node->input()->type()->cast<c10::ClassType>();
    return type && type->name()->name() == "autocast";
  });
}

/// Works out the new bodies of a model's functions, on copies.
class Plan {
 public:
  Plan(const torch::jit::Module& model, const std::vector<std::string>& names) : weights_(model) {
    choose_passes(names);
    const std::vector<GraphFunction*> functions = functions_of(model);

    std::unordered_set<GraphFunction*> scopes;
    std::unordered_set<GraphFunction*> under_autocast;
    for (GraphFunction* function : functions) {
      if (!uses_autocast(*function)) continue;
      scopes.insert(function);
      for (GraphFunction* callee : functions_of(*function)) under_autocast.insert(callee);
      notes_.push_back(function->qualname().qualifiedName() +
                       " uses autocast, so it and what it calls were left alone");
    }
    for (GraphFunction* function : functions) {
      if (!scopes.contains(function)) visit(function, !under_autocast.contains(function));
    }
  }

  OptimizeReport report() const {
    OptimizeReport report{.rewrites = {}, .notes = notes_};
    for (const auto& [pass, counts] : passes_) {
      for (size_t i = 0; i < counts.size(); ++i) {
        if (counts[i] == 0) continue;
        report.rewrites.push_back({pass->name, pass->rules[i].description, counts[i]});
      }
    }
    return report;
  }

  void carry_out() const {
    for (const auto& [function, body] : new_bodies_) replace_body(*function, body);
  }

 private:
  struct ChosenPass {
    const Pass* pass;
    std::vector<int64_t> counts;  // by rule
  };

  void choose_passes(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (std::ranges::count(pass_names(), name) > 0) continue;
      refuse("unknown pass '", name, "'; the passes are ", listing(pass_names()));
    }
    for (const Pass& pass : all_passes()) {
      if (std::ranges::count(names, pass.name) == 0) continue;
      passes_.push_back({&pass, std::vector<int64_t>(pass.rules.size())});
    }
  }

  void visit(GraphFunction* function, bool may_change) {
    std::shared_ptr<Graph> body = function->graph()->copy();
    if (may_change && rewrite(*body)) new_bodies_[function] = body;

    body = inline_calls(*body, [&](GraphFunction* callee) { return inlined_[callee].get(); });
    if (may_change && rewrite(*body)) new_bodies_[function] = body;
    inlined_[function] = body;
  }

  /// Returns whether anything changed.
  bool rewrite(Graph& graph) {
    bool changed = false;
    for (auto& [pass, counts] : passes_) {
      const std::vector<int64_t> applied = apply_rules(pass->rules, weights_, graph);
      for (size_t i = 0; i < counts.size(); ++i) {
        counts[i] += applied[i];
        changed |= applied[i] > 0;
      }
    }
    if (changed) torch::jit::EliminateDeadCode(graph.block());
    return changed;
  }

  Weights weights_;
  std::vector<ChosenPass> passes_;
  std::vector<std::string> notes_;
  std::unordered_map<GraphFunction*, std::shared_ptr<Graph>> inlined_;
  std::unordered_map<GraphFunction*, std::shared_ptr<Graph>> new_bodies_;
};

}  // namespace
}  // namespace passes

const std::vector<std::string>& pass_names() {
  static const std::vector<std::string> kNames =
      c10::fmap(passes::all_passes(), [](const passes::Pass& pass) { return pass.name; });
  return kNames;
}

OptimizeReport optimize(torch::jit::Module& module, const std::vector<std::string>& passes) {
  const passes::Plan plan(module, passes);
  plan.carry_out();
  return plan.report();
}

OptimizeReport find_rewrites(const torch::jit::Module& module,
                             const std::vector<std::string>& passes) {
  return passes::Plan(module, passes).report();
}

}  // namespace hotops::graphs
