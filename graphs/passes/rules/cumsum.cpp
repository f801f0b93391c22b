// cumsum becomes ours, and takes in the mask before it and the flips around it.
#include "graphs/passes/engine/pass.h"
#include "graphs/passes/rules/scan/flips.h"

namespace hotops::graphs::passes::cumsum {
namespace {

/// Our cumsum of `input`, with its options under their own names.
Pattern scan_of(const Pattern& input) {
  return op(ours("cumsum"), {input, named("dim", any()), named("dtype", any()),
                             named("reverse", any()), named("exclusive", any())});
}

Value* insert_masked_scan(const Match& match, Value* x, Value* mask, bool drop_masked) {
  return match.graph().insert(ours("masked_cumsum"), {x, mask, match["dim"]},
                              {{"dtype", match["dtype"]},
                               {"reverse", match["reverse"]},
                               {"exclusive", match["exclusive"]},
                               {"drop_masked", drop_masked}});
}

/// A condition that is true where x is kept, or one that is true where it is dropped. The second
/// is most often the negation of the first, which is then read directly.
Pattern keeping() { return tensor("keep"); }
Pattern negated() { return saved_for_backward(keeping()); }
Pattern dropping() {
  return either(
      {op(aten::eq, {negated(), number(0)}), op(aten::logical_not, {negated()}), tensor("drop")});
}

Value* build_dropping_scan(const Match& match) {
  Value* x = match["x"];
  // where(mask, x, 0.0) is floating even if x is not; masked_fill keeps the dtype.
  if (match["zero"]) x = insert_promotion(x, match["zero"]);
  Value* keep =
      match["keep"] ? match["keep"] : match.graph().insert(aten::logical_not, {match["drop"]});
  return insert_masked_scan(match, x, keep, /*drop_masked=*/true);
}

std::vector<Rule> rules() {
  const Pattern x = tensor("x");
  const Pattern zero = either(
      {named("zero", number(0)), op(aten::zeros_like, {x, none(), none(), any(), any(), any()})});
  // `~` is a negation only of a bool. masked_fill takes nothing else, but `where` takes bytes too.
  const Pattern filled = either({op(aten::bitwise_not, {negated()}), dropping()});
  return {
      {"cumsum",
       op(aten::cumsum, {x, named("dim", typed(c10::IntType::get())), named("dtype", any())}),
       [](const Match& match) {
         return match.graph().insert(ours("cumsum"), {match["x"], match["dim"]},
                                     {{"dtype", match["dtype"]}});
       }},
      {"flips around a cumsum", scan::between_flips(scan_of, x),
       [](const Match& match) {
         return match.graph().insert(
             ours("cumsum"), {match["x"], match["dim"]},
             {{"dtype", match["dtype"]}, {"reverse", true}, {"exclusive", match["exclusive"]}});
       }},
      {"x * mask before a cumsum", scan_of(op(aten::mul, {x, tensor("mask")})),
       [](const Match& match) {
         return insert_masked_scan(match, match["x"], match["mask"], /*drop_masked=*/false);
       }},
      {"masked_fill before a cumsum", scan_of(op(aten::masked_fill, {x, filled, number(0)})),
       build_dropping_scan},
      {"where before a cumsum",
       scan_of(
           either({op(aten::where, {keeping(), x, zero}), op(aten::where, {dropping(), zero, x})})),
       build_dropping_scan},
  };
}

// Before the swiglu pass: the product in `cumsum(swish(x) * mask)` is a mask, and no gate.
const RegisteredPass kPass({.name = "cumsum", .order = 20, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::cumsum
