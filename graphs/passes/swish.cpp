// x * sigmoid(beta * x) becomes swish. A `silu` is one kernel already, so it stays, unless the
// swiglu or the linear pass can fuse it with more.
#include "graphs/passes/rule.h"

namespace hotops::graphs::passes {
namespace {

/// A tensor is a beta only if it is a constant: a learned one needs its gradient.
bool is_beta(const Value* value) {
  const c10::TypeKind kind = value->type()->kind();
  return kind == c10::TypeKind::FloatType || kind == c10::TypeKind::IntType ||
         constant_number(value).has_value();
}

Value* build_scaled_swish(const Match& match) {
  Graph& graph = match.graph();
  Value* x = match["x"];
  Value* beta = match["beta"];
  // The executor reads a 0-d constant on the right of `*` as a number. On the left it stays a
  // tensor.
  if (match.nodes.back()->input(0) == beta) x = insert_promotion(x, beta);
  if (const std::optional<double> known = constant_number(beta)) {
    beta = graph.insertConstant(*known);
  } else if (beta->type()->kind() == c10::TypeKind::IntType) {
    beta = graph.insert(aten::Float, {beta});
  }
  return graph.insert(kSwish, {x, beta});
}

}  // namespace

std::vector<Rule> swish_rules() {
  const Pattern x = tensor("x");
  const Pattern beta = named("beta", satisfying(is_beta));
  return {
      {"x * sigmoid(x)", times(x, op(aten::sigmoid, {x})),
       [](const Match& match) { return match.graph().insert(kSwish, {match["x"]}); }},
      {"x * sigmoid(beta * x)", times(x, op(aten::sigmoid, {times(x, beta)})), build_scaled_swish},
  };
}

}  // namespace hotops::graphs::passes
