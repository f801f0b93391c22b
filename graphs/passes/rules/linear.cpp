// Matrix products become ours, and take in the bias, the activation or the residual that follows
// them. Linear layers of one input become one call.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <numbers>

#include "graphs/passes/engine/effects.h"
#include "graphs/passes/engine/pass.h"
#include "graphs/passes/rules/linear/layers.h"
#include "graphs/passes/rules/linear/siblings.h"

namespace hotops::graphs::passes::linear {
namespace {

const Symbol kLinear = ours("linear");
const Symbol kMatmul = ours("matmul");

/// One of our products, with no activation yet. A reshape in between changes nothing for an
/// element-wise function, and GPT-2 has one. `addend` is what the bias of a matmul may be.
Pattern product_with(const Pattern& right, const Pattern& addend) {
  const auto product_of = [&](Symbol kind, const Pattern& bias) {
    return op(kind, {named("a", any()), named("b", right), named("bias", bias), constant("none")});
  };
  const Pattern product =
      named("product", either({product_of(kLinear, any()), product_of(kMatmul, addend)}));
  return named("x", perhaps_reshaped(product, "shape"));
}

/// 0.5 * x * (1 + curve), however it is bracketed.
Pattern written_out_gelu(const Pattern& x, const Pattern& curve) {
  const Pattern half = number(0.5);
  const Pattern step = plus(curve, number(1));
  return either(
      {times(times(x, half), step), times(x, times(step, half)), times(times(x, step), half)});
}

Value* build_activated(const Match& match, const std::string& activation) {
  Graph& graph = match.graph();
  Value* product =
      graph.insert(producer_of(match["product"])->kind(), {match["a"], match["b"], match["bias"]},
                   {{"activation", activation}});
  if (!match["shape"]) return product;
  Value* view = graph.insert(producer_of(match["x"])->kind(), {product, match["shape"]});
  // A view cannot do all that a new tensor can: `detach_` refuses it, for one.
  const bool may_be_view =
      !allocates(match.root()) || match.memory->is_only_read_here(match.root()->output());
  return may_be_view ? view : graph.insert(aten::clone, {view});
}

Rule fold_activation(const std::string& activation, Pattern pattern) {
  return {activation + " after a product", std::move(pattern),
          [activation](const Match& match) { return build_activated(match, activation); }};
}

std::vector<Rule> activation_rules() {
  const Pattern x = product_with(any(), any());

  // Written out, a GELU takes integers and complex numbers, and `gelu` does not. A product with a
  // floating-point matrix is neither, unless a complex number is added, which `linear` refuses.
  const Pattern real = product_with(weight(2), either({none(), weight(1)}));
  const Pattern erf = op(aten::erf, {either({op(aten::div, {real, number(std::numbers::sqrt2)}),
                                             times(real, number(1 / std::numbers::sqrt2))})});
  const Pattern cubic = plus(real, times(op(aten::pow, {real, number(3)}), number(0.044715)));
  const Pattern tanh = op(aten::tanh, {times(cubic, number(std::sqrt(2 / std::numbers::pi)))});

  return {
      fold_activation("swish",
                      either({op(ours("swish"), {x, number(1)}), op_or_in_place(aten::silu, {x})})),
      fold_activation("relu", op_or_in_place(aten::relu, {x})),
      fold_activation("gelu", op_or_in_place(aten::gelu, {x, constant("none")})),
      fold_activation("gelu_erf", written_out_gelu(real, erf)),
      fold_activation("gelu_tanh", either({op_or_in_place(aten::gelu, {x, constant("tanh")}),
                                           written_out_gelu(real, tanh)})),
  };
}

/// Builds `kind(a, b, bias)`. A linear holds its matrix the other way round from a matmul, so a
/// rule that turns one kind into the other transposes it, which copies nothing.
auto build_product(Symbol kind, bool transpose) {
  return [kind, transpose](const Match& match) {
    Graph& graph = match.graph();
    Value* b = transpose ? graph.insert(aten::t, {match["b"]}) : match["b"];
    std::vector<torch::jit::NamedValue> inputs = {match["a"], b};
    if (match["bias"]) inputs.emplace_back(match["bias"]);
    return graph.insert(kind, inputs);
  };
}

/// Whether an equation has two operands, and sums over a letter that both have.
bool is_product(const Value* value, const Match& /*match*/) {
  const std::string equation = torch::jit::constant_as<std::string>(value).value_or("");
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  if (std::ranges::count(equation, ',') != 1) return false;
  return std::ranges::any_of(equation.substr(0, comma), [&](char letter) {
    return std::isalpha(static_cast<unsigned char>(letter)) &&
           equation.find(letter, comma) < arrow &&
           equation.find(letter, arrow) == std::string::npos;
  });
}

/// Whether these are one `matmul` depends on their shapes, so composites decide at each call.
std::vector<Rule> composite_rules() {
  const Pattern a = named("a", typed(c10::TensorType::get()));
  const Pattern b = named("b", typed(c10::TensorType::get()));
  return {
      {"bmm", op(aten::bmm, {a, b}), build_product(ours("bmm"), false)},
      {"baddbmm",
       op(aten::baddbmm, {named("bias", any()), a, b, named("beta", any()), named("alpha", any())}),
       [](const Match& match) {
         return match.graph().insert(ours("bmm"), {match["a"], match["b"], match["bias"]},
                                     {{"beta", match["beta"]}, {"alpha", match["alpha"]}});
       }},
      {"tensordot", op(aten::tensordot, {a, b, any(), any()}),
       [](const Match& match) { return insert_same_call(ours("tensordot"), match.root()); }},
      {"einsum",
       op(aten::einsum,
          {named("equation", satisfying(is_product)), named("tensors", any()), none()}),
       [](const Match& match) {
         return match.graph().insert(ours("einsum"), {match["equation"], match["tensors"]});
       }},
  };
}

/// Late, since a norm may follow the sum. For that reason too, it makes no branch for a dropout,
/// which would part the sum from a norm that a caller applies.
Rule residual_rule() {
  const Pattern product = reshaped_layer();
  const Pattern sum = either({op(aten::add, {product, tensor("residual"), number(1)}),
                              op(aten::add, {tensor("residual"), product, number(1)})});
  return {"residual after a linear",
          [sum](Value* value, Match& match) { return sum(value, match) && !match.training; },
          [](const Match& match) {
            return match.graph().insert(
                ours("linear_add"),
                {match["x"], match["linear_weight"], match["linear_bias"], match["residual"]},
                {{"product_shape", match.or_none("product_shape")},
                 {"residual_first", match.root()->input(0) == match["residual"]}});
          },
          /*is_late=*/true};
}

std::vector<Rule> rules() {
  const Pattern a = tensor("a");
  const Pattern b = tensor("b");
  const std::vector<Pattern> bare = {a, b, none(), constant("none")};
  // A sum takes its strides from its left term, unless that is a vector, and ours from the product.
  const Pattern product = op(kMatmul, bare);
  const Pattern biased = either({op(aten::add, {product, tensor("bias"), number(1)}),
                                 op(aten::add, {named("bias", weight(1)), product, number(1)}),
                                 not_viewed(op(aten::add, {tensor("bias"), product, number(1)}))});
  std::vector<Rule> all = {
      {"linear", op(aten::linear, {a, b, named("bias", any())}), build_product(kLinear, false)},
      {"matmul", either({op(aten::matmul, {a, b}), op(aten::mm, {a, b})}),
       build_product(kMatmul, false)},
      // Under autocast, addmm and linear cast their bias down, and an addition does not.
      {"addmm", op(aten::addmm, {tensor("bias"), a, b, number(1), number(1)}),
       build_product(kLinear, true)},
      {"bias after a matmul", biased, build_product(kMatmul, false)},
      // Whatever else is added to a linear is taken for a residual.
      {"bias after a linear", plus(op(kLinear, bare), named("bias", weight(1))),
       build_product(kMatmul, true)},
      residual_rule(),
      // Late, since an activation or a swiglu of one of them saves more.
      {"three linears of one input", siblings(3), build_siblings, /*is_late=*/true},
      {"two linears of one input", siblings(2), build_siblings, /*is_late=*/true},
  };
  for (Rule& rule : activation_rules()) all.push_back(std::move(rule));
  for (Rule& rule : composite_rules()) all.push_back(std::move(rule));
  return all;
}

// Late, since an activation saves less than the fusions that would take the same nodes.
const RegisteredPass kPass({.name = "linear", .order = 40, .rules = rules()});

}  // namespace
}  // namespace hotops::graphs::passes::linear
