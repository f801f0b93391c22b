// Norms become ours, and take in the residual sum before them, and the linear layer before that.
#include <algorithm>

#include "graphs/passes/engine/pass.h"
#include "graphs/passes/rules/linear/layers.h"
#include "graphs/passes/rules/norm/strides.h"
#include "graphs/passes/rules/norm/written_out.h"

namespace hotops::graphs::passes::norm {
namespace {

using torch::jit::NamedValue;

const Symbol kLayerNorm = ours("layer_norm");
const Symbol kRmsNorm = ours("rms_norm");
const Symbol kResidualNorm = ours("residual_norm");

/// The sum, and then what may stand between it and its norm, in the order of `residual_norm`.
Pattern residual_sum() {
  const Pattern added = either(
      {op(aten::add, {tensor("x"), tensor("residual"), number(1)}),
       op(ours("linear_add"), {named("x", any()), named("linear_weight", any()),
                               named("linear_bias", any()), named("residual", any()),
                               named("product_shape", any()), named("residual_first", any())})});
  const Pattern cast = either({added, cast_of(added, named("sum_dtype", floating_dtype()))});
  const Pattern dense = named("format", constant(at::MemoryFormat::Contiguous));
  return perhaps_reshaped(either({cast, op(aten::contiguous, {cast, dense})}), "sum_shape");
}

Pattern norm_of(const Pattern& x) {
  const Pattern shape = named("shape", any());
  const Pattern weight = named("weight", any());
  const Pattern eps = named("eps", any());
  return either({op(kLayerNorm, {x, shape, weight, named("bias", any()), eps}),
                 op(kRmsNorm, {x, shape, weight, eps}),
                 op(ours("stepwise_rms_norm"), {x, named("steps", any()), weight, eps})});
}

Value* build_residual_norm(const Match& match) {
  Graph& graph = match.graph();
  const auto is_elsewhere = [&](const torch::jit::Use& use) { return use.user != match.root(); };
  std::vector<NamedValue> options = {
      {"contiguous", match["format"] != nullptr},
      {"keep_sum", std::ranges::any_of(match.kept[0]->uses(), is_elsewhere)}};
  for (const char* name : {"linear_weight", "linear_bias", "product_shape", "residual_first",
                           "sum_dtype", "sum_shape"}) {
    if (match[name]) options.emplace_back(name, match[name]);
  }
  const std::string kind = match.root()->kind().toUnqualString();
  Value* norm = match["steps"] ? match["steps"] : graph.insertConstant(kind);
  return graph.insert(kResidualNorm,
                      {match["x"], match["residual"], norm, match.or_none("shape"), match["weight"],
                       match.or_none("bias"), match["eps"]},
                      options);
}

Rule linear_rule() {
  const auto as_term = [](const std::string& product, const std::string& other) {
    return op_with(kResidualNorm, {{product, linear::reshaped_layer()},
                                   {other, named("residual", any())},
                                   {"linear_weight", none()},
                                   {"residual_first", constant(false)}});
  };
  return {"linear before a residual and a norm",
          either({as_term("x", "residual"), as_term("residual", "x")}), [](const Match& match) {
            return insert_changed_call(
                match.root(), {{"x", match["x"]},
                               {"residual", match["residual"]},
                               {"linear_weight", match["linear_weight"]},
                               {"linear_bias", match["linear_bias"]},
                               {"product_shape", match.or_none("product_shape")},
                               {"residual_first", match.root()->input(0) == match["residual"]}});
          }};
}

/// A stream that starts out transposed stays so through every sum, and costs a copy at each norm.
/// This rule is late for the order: once a sum is contiguous, it hides the strides of the one
/// before.
Rule contiguous_rule() {
  const Pattern strided = op_with(kResidualNorm, {{"contiguous", constant(false)}});
  return {
      "sum whose strides nothing sees",
      [strided](Value* value, Match& match) {
        return strided(value, match) && may_become_contiguous(match.root(), *match.memory);
      },
      [](const Match& match) { return insert_changed_call(match.root(), {{"contiguous", true}}); },
      /*is_late=*/true};
}

std::vector<Rule> rules() {
  std::vector<Rule> all = {
      {"layer_norm", op(aten::layer_norm, std::vector(6, any())),
       [](const Match& match) {
         const at::ArrayRef<Value*> in = match.root()->inputs();
         return match.graph().insert(kLayerNorm, {in[0], in[1], in[2], in[3], in[4]});
       }},
      // If only the weight wants a gradient, stock on a CPU saves the normalized input alone.
      {"rms_norm", op(aten::rms_norm, {saved_for_backward(any()), any(), any(), any()}),
       [](const Match& match) { return insert_same_call(kRmsNorm, match.root()); }},
  };
  for (Rule& rule : written_out_rules()) all.push_back(std::move(rule));
  all.push_back({"residual before a norm", norm_of(kept(residual_sum())), build_residual_norm});
  all.push_back(linear_rule());
  all.push_back(contiguous_rule());
  return all;
}

// After the linear pass, which takes the sums that only add a bias.
const RegisteredPass kPass({.name = "norm", .order = 50, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::norm
