#include "graphs/passes/engine/plan.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace hotops::graphs::passes {
namespace {

/// TorchScript carries out `with autocast` by inserting casts before the stock operators that it
/// knows, in that function and in all that it calls. Ours would get none.
bool uses_autocast(const GraphFunction& function) {
  return std::ranges::any_of(all_nodes(*function.graph()), [](const Node* node) {
    if (node->kind() != prim::Enter) return false;
    const auto type = node->input()->type()->cast<c10::ClassType>();
    return type && type->name()->name() == "autocast";
  });
}

/// The name as Python has it, without TorchScript's prefix and its marks that tell copies apart.
std::string python_name(const GraphFunction& function) {
  std::vector<std::string> parts = function.qualname().atoms();
  std::erase_if(parts, [](const std::string& part) {
    return part == "__torch__" || part.starts_with("___torch_mangle_");
  });
  return c10::Join(".", parts);
}

/// A loaded model's nodes point into its saved code, which may point on to the Python source.
std::string file_and_line(const torch::jit::SourceRange& range) {
  const auto found = range.findSourceRangeThatGenerated().value_or(range).file_line_col();
  return found ? c10::str(std::get<0>(*found), ":", std::get<1>(*found)) : "";
}

}  // namespace

Plan::Plan(const torch::jit::Module& model, Passes passes, size_t limit)
    : model_(model), passes_(std::move(passes)), limit_(limit), weights_(model) {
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
    if (steps_.size() == limit_) break;
    if (!scopes.contains(function)) visit(function, !under_autocast.contains(function));
  }
  for (const auto& [function, body] : new_bodies_) protect_large_floats(*body);
}

void Plan::visit(GraphFunction* function, bool may_change) {
  std::shared_ptr<Graph> body = function->graph()->copy();
  if (std::ranges::any_of(all_nodes(*body), callee_of)) {
    if (may_change) rewrite_body(function, body, LateRules::kWithout);
    const auto inlined_body = [&](GraphFunction* callee) { return inlined_[callee].get(); };
    if (std::shared_ptr<Graph> inlined = inline_calls(*body, inlined_body)) {
      body = std::move(inlined);
    }
  }
  if (may_change) rewrite_body(function, body, LateRules::kWith);
  inlined_[function] = body;
}

void Plan::rewrite_body(GraphFunction* function, const std::shared_ptr<Graph>& body,
                        LateRules late) {
  const auto permit = [&](const Pass& pass, const Rule& rule, const Node* root) {
    if (steps_.size() == limit_) return false;
    steps_.push_back({&pass, &rule, function, root->owningBlock(), root->sourceRange()});
    return true;
  };
  if (!rewrite(*body, passes_, late, weights_, permit)) return;
  variants_.emplace(function, body);
  new_bodies_[function] = body;
}

std::vector<RewritePlace> Plan::places() const {
  if (steps_.empty()) return {};
  std::unordered_map<const GraphFunction*, std::string> owners;
  for (const auto& [name, module] : model_.named_modules()) {
    for (const GraphFunction* function : methods_and_hooks(module)) owners.emplace(function, name);
  }
  const EvalModes modes(model_, variants_);
  return c10::fmap(steps_, [&](const Step& step) {
    return RewritePlace{.pass = step.pass->name,
                        .pattern = step.rule->description,
                        .function = python_name(*step.function),
                        .module = owners[step.function],
                        .source = file_and_line(step.source),
                        .eval_mode = modes.of(step.block)};
  });
}

OptimizeReport Plan::report() const {
  OptimizeReport report{.rewrites = {}, .notes = notes_, .places = places()};
  for (const Pass* pass : passes_) {
    for (const Rule& rule : pass->rules) {
      const int64_t count = std::ranges::count(steps_, &rule, &Step::rule);
      if (count > 0) report.rewrites.push_back({pass->name, rule.description, count});
    }
  }
  return report;
}

void Plan::carry_out() const {
  for (const auto& [function, body] : new_bodies_) replace_body(*function, body);
}

}  // namespace hotops::graphs::passes
