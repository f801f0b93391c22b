// swish(gate) * up becomes swiglu, and takes in two linear layers of one input.
#include "graphs/passes/engine/pass.h"
#include "graphs/passes/rules/linear/layers.h"

namespace hotops::graphs::passes::swiglu {
namespace {

std::vector<Rule> rules() {
  const Pattern saved = saved_for_backward(tensor("gate"));
  const Pattern gate = either({op(ours("swish"), {saved, number(1)}), op(aten::silu, {saved}),
                               op(aten::silu_, {tensor("gate")})});
  // A product takes its strides from its left factor, and swiglu from the gate.
  const Pattern up = tensor("up");
  const Pattern product =
      either({op(aten::mul, {gate, up}), not_viewed(op(aten::mul, {up, gate}))});
  const Pattern layers = op(ours("swiglu"), {linear::layer("x", "gate_weight", "gate_bias"),
                                             linear::layer("x", "up_weight", "up_bias")});
  return {
      {"swish(gate) * up", product,
       [](const Match& match) {
         return match.graph().insert(ours("swiglu"), {match["gate"], match["up"]});
       }},
      {"two linears before a swiglu", layers,
       [](const Match& match) {
         return match.graph().insert(ours("gated_linear"),
                                     {match["x"], match["gate_weight"], match["gate_bias"],
                                      match["up_weight"], match["up_bias"]});
       }},
  };
}

// Before the linear pass, which would take half of a swiglu for a product's activation.
const RegisteredPass kPass({.name = "swiglu", .order = 30, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::swiglu
