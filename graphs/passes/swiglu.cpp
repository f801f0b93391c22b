// swish(gate) * up becomes swiglu.
#include "graphs/passes/effects.h"
#include "graphs/passes/rule.h"

namespace hotops::graphs::passes {
namespace {

/// Whether nobody can tell if the value's one user overwrites it. From a nested block, the user
/// could be a loop that sees its own writes.
bool is_scratch(const Value* value) {
  return allocates(value->node()) && value->uses().size() == 1 &&
         value->uses()[0].user->owningBlock() == value->node()->owningBlock();
}

/// A traced number is a tensor too, but scaling by it is no gate.
bool is_gated(const Value* value) {
  return value->type()->kind() == c10::TypeKind::TensorType && !constant_number(value);
}

}  // namespace

std::vector<Rule> swiglu_rules() {
  const Pattern saved = saved_for_backward(tensor("gate"));
  const Pattern gate = either({op(kSwish, {saved, number(1)}), op(aten::silu, {saved}),
                               op(aten::silu_, {named("gate", satisfying(is_scratch))})});
  return {
      {"swish(gate) * up", times(gate, named("up", satisfying(is_gated))), [](const Match& match) {
         return match.graph().insert(kSwiglu, {match["gate"], match["up"]});
       }}};
}

}  // namespace hotops::graphs::passes
