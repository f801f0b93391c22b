// x * sigmoid(beta * x) becomes swish. A `silu` is one kernel already, so it stays, unless the
// swiglu or the linear pass can fuse it with more.
#include <cmath>

#include "graphs/passes/engine/pass.h"

namespace hotops::graphs::passes::swish {
namespace {

/// The largest fp16 number. A larger beta can overflow in one precision and not in another.
constexpr double kLargestBeta = 65504;

/// A tensor is a beta only if it is a constant: a learned one needs its gradient. An integer is
/// none, since its product with an integer x wraps around, and our float's does not.
bool is_beta(const Value* value, const Match& match) {
  const std::optional<c10::Scalar> known = match.number(value);
  return known ? known->isFloatingPoint() && std::abs(known->toDouble()) <= kLargestBeta
               : value->type()->kind() == c10::TypeKind::FloatType;
}

Value* build_scaled(const Match& match) {
  Graph& graph = match.graph();
  Value* x = match["x"];
  Value* beta = match["beta"];
  // The executor reads a 0-d constant on the right of `*` as a number. On the left it stays a
  // tensor.
  if (match.nodes.back()->input(0) == beta) x = insert_promotion(x, beta);
  if (const std::optional<c10::Scalar> known = match.number(beta)) {
    beta = graph.insertConstant(known->toDouble());
  }
  return graph.insert(ours("swish"), {x, beta});
}

std::vector<Rule> rules() {
  const Pattern x = tensor("x");
  const Pattern beta = named("beta", satisfying(is_beta));
  return {
      {"x * sigmoid(x)", times(x, op(aten::sigmoid, {x})),
       [](const Match& match) { return match.graph().insert(ours("swish"), {match["x"]}); }},
      {"x * sigmoid(beta * x)", times(x, op(aten::sigmoid, {times(x, beta)})), build_scaled},
  };
}

// Early, since other passes build on a swish, or would take its product for one of theirs.
const RegisteredPass kPass({.name = "swish", .order = 10, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::swish
