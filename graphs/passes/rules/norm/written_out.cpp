#include "graphs/passes/rules/norm/written_out.h"

#include <string>

namespace hotops::graphs::passes::norm {
namespace {

using torch::jit::constant_as;

Symbol stepwise() { return ours("stepwise_rms_norm"); }

std::string dtype_name(const Value* dtype) {
  return std::string(c10::getDtypeNames(torch::jit::toIValue(dtype)->toScalarType()).first);
}

bool is_last_dim(const Value* dims, const Match& match) {
  return is_constant_list(dims, {-1}, match);
}

bool is_eps(const Value* value, const Match& match) {
  return value->type() == c10::FloatType::get() || match.number(value);
}

/// mean(x², -1) + eps
Pattern mean_square(const Pattern& x) {
  const Pattern squares = either({op(aten::pow, {x, either({constant(2), constant(2.0)})}),
                                  op(aten::square, {x}), op(aten::mul, {x, x})});
  const Pattern mean = op(aten::mean, {squares, satisfying(is_last_dim), constant(true), none()});
  return op(aten::add, {mean, named("eps", satisfying(is_eps)), number(1)});
}

Pattern normalized(const Pattern& x, const Pattern& squared) {
  const Pattern power = mean_square(squared);
  const Pattern factor = either({op(aten::rsqrt, {power}), op(aten::pow, {power, constant(-0.5)})});
  // A product takes its strides from its left factor, and ours from x.
  return either({op(aten::mul, {x, factor}), not_viewed(op(aten::mul, {factor, x})),
                 op(aten::div, {x, op(aten::sqrt, {power})})});
}

Value* build_normalized(const Match& match) {
  Graph& graph = match.graph();
  std::string word = match.root()->kind() == aten::div ? "sqrt" : "rsqrt";
  if (match["dtype"]) word += ":" + dtype_name(match["dtype"]);
  const std::optional<c10::Scalar> known = match.number(match["eps"]);
  Value* eps = known ? graph.insertConstant(known->toDouble()) : match["eps"];
  return graph.insert(stepwise(), {match["x"], word, c10::IValue(), eps});
}

/// The steps so far.
Pattern steps_of(const Pattern& x, const Pattern& weight, bool (*suit)(const std::string&)) {
  const Pattern steps = satisfying([suit](const Value* value, const Match&) {
    const std::optional<std::string> words = constant_as<std::string>(value);
    return words && (!suit || suit(*words));
  });
  return op(stepwise(), {x, named("steps", steps), weight, named("eps", any())});
}

Value* build_with(const Match& match, const std::string& before, const std::string& after) {
  const std::string words = before + *constant_as<std::string>(match["steps"]) + after;
  return match.graph().insert(stepwise(), {match["x"], words, match["weight"], match["eps"]});
}

/// After another cast, `restore` would mean another dtype.
bool may_start_with_a_cast(const std::string& words) {
  return words.substr(0, words.find(' ')).find(':') == std::string::npos &&
         words.find("restore") == std::string::npos;
}

/// `x.dtype`, which goes with the match unless other code uses it too.
bool is_dtype_of_x(Value* dtype, Match& match) {
  Node* node = dtype->node();
  if (node->kind() != prim::dtype || node->input() != match["x"]) return false;
  if (dtype->uses().size() == 1) match.nodes.push_back(node);
  return true;
}

}  // namespace

Pattern floating_dtype() {
  return either(
      {constant(at::kFloat), constant(at::kBFloat16), constant(at::kHalf), constant(at::kDouble)});
}

Pattern cast_of(const Pattern& x, const Pattern& dtype) {
  return op(aten::to, {x, dtype, any(), /*copy=*/constant(false), none()});
}

std::vector<Rule> written_out_rules() {
  const Pattern x = tensor("x");
  const Pattern dtype = named("dtype", floating_dtype());
  const Pattern weight = named("weight", any());
  const Pattern so_far = steps_of(x, weight, nullptr);
  const Pattern unweighted = steps_of(x, none(), nullptr);
  return {
      {"written-out RMS norm",
       either({normalized(x, x), normalized(x, named("squared", cast_of(x, dtype)))}),
       build_normalized},
      {"cast before a written-out RMS norm",
       steps_of(cast_of(x, dtype), weight, may_start_with_a_cast),
       [](const Match& match) {
         return build_with(match, "to:" + dtype_name(match["dtype"]) + " ", "");
       }},
      {"cast after a written-out RMS norm",
       either({cast_of(so_far, either({dtype, is_dtype_of_x})), op(aten::type_as, {so_far, x})}),
       [](const Match& match) {
         const Value* named_dtype = match["dtype"];
         return build_with(match, "", named_dtype ? " to:" + dtype_name(named_dtype) : " restore");
       }},
      {"weight of a written-out RMS norm", times(unweighted, tensor("weight")),
       [](const Match& match) {
         return build_with(match, "", match.root()->input(0) == match["weight"] ? " rmul" : " mul");
       }},
  };
}

}  // namespace hotops::graphs::passes::norm
