// cumprod and logcumsumexp become ours, and take in the flips around them. A loop that is a linear
// recurrence becomes one operator.
#include "graphs/passes/engine/pass.h"
#include "graphs/passes/rules/scan/flips.h"
#include "graphs/passes/rules/scan/loops.h"

namespace hotops::graphs::passes::scan {
namespace {

Pattern product_of(const Pattern& input) {
  return op(ours("cumprod"),
            {input, named("dim", any()), named("dtype", any()), named("reverse", any())});
}

Pattern log_sum_of(const Pattern& input) {
  return op(ours("logcumsumexp"), {input, named("dim", any()), named("reverse", any())});
}

/// The backward pass reads the input and the result, where stock's reads their flipped copies.
Pattern reversed(Pattern (*scan_of)(const Pattern&)) {
  return [pattern = between_flips(scan_of, saved_for_backward(tensor("x")))](Value* value,
                                                                             Match& match) {
    return pattern(value, match) && !match.memory->is_written_from(value, match.root());
  };
}

auto build_product(bool reverse) {
  return [reverse](const Match& match) {
    return match.graph().insert(ours("cumprod"), {match["x"], match["dim"]},
                                {{"dtype", match["dtype"]}, {"reverse", reverse}});
  };
}

auto build_log_sum(bool reverse) {
  return [reverse](const Match& match) {
    return match.graph().insert(ours("logcumsumexp"), {match["x"], match["dim"]},
                                {{"reverse", reverse}});
  };
}

std::vector<Rule> rules() {
  const Pattern x = tensor("x");
  const Pattern dim = named("dim", typed(c10::IntType::get()));
  // The `out=` form of logcumsumexp has three inputs, and that of cumprod four.
  std::vector<Rule> all = {
      {"cumprod", op(aten::cumprod, {x, dim, named("dtype", any())}), build_product(false)},
      {"flips around a cumprod", reversed(product_of), build_product(true)},
      {"logcumsumexp", op(aten::logcumsumexp, {x, dim}), build_log_sum(false)},
      {"flips around a logcumsumexp", reversed(log_sum_of), build_log_sum(true)},
  };
  for (Rule& rule : loop_rules()) all.push_back(std::move(rule));
  return all;
}

// Before the swiglu pass, to which a step's `silu(gate) * h` could look like its own.
const RegisteredPass kPass({.name = "scan", .order = 21, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::scan
