#include "graphs/passes/rules/norm/strides.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace hotops::graphs::passes::norm {
namespace {

using Values = std::vector<const Value*>;

bool is_set_to(const Node* node, const std::string& name, const c10::IValue& expected) {
  return torch::jit::toIValue(node->input(index_of_input(node, name))) == expected;
}

/// The results of a `residual_norm` that take their strides from its terms.
Values strided_results(const Node* node) {
  Values results;
  if (is_set_to(node, "contiguous", true)) return results;
  if (!is_set_to(node, "norm", "layer_norm")) results.push_back(node->output(0));
  if (!is_set_to(node, "keep_sum", false)) results.push_back(node->output(1));
  return results;
}

/// The values that inherit the strides of the one used. Nothing if the user may do more with them.
Heirs heirs_of(const torch::jit::Use& use) {
  static const std::set<Symbol> kIgnore = {
      aten::size,     aten::dim,       prim::dtype,          aten::linear,      aten::layer_norm,
      ours("linear"), ours("linears"), ours("gated_linear"), ours("layer_norm")};
  static const std::set<Symbol> kPassOn = {
      aten::add,         aten::sub,    aten::mul,  aten::div,        aten::to,
      aten::slice,       aten::select, aten::mean, ours("rms_norm"), ours("stepwise_rms_norm"),
      ours("linear_add")};
  static const Symbol kResidual = ours("residual_norm");
  const Node* user = use.user;
  if (kIgnore.contains(user->kind())) return Values();
  if (user->kind() == kResidual) return strided_results(user);
  // A dropout draws its mask in the order of memory.
  const bool keeps_all =
      is_dropout(user) && (torch::jit::constant_as<bool>(user->input(2)) == false ||
                           torch::jit::constant_as<double>(user->input(1)) == 0.0);
  if (keeps_all || kPassOn.contains(user->kind())) return Values{user->output()};
  return std::nullopt;
}

}  // namespace

bool may_become_contiguous(const Node* residual_norm, const Memory& memory) {
  const Heirs values = with_heirs(strided_results(residual_norm), /*most=*/64, heirs_of);
  return values && !values->empty() && std::ranges::all_of(*values, [&](const Value* value) {
           return memory.is_only_read_here(value);
         });
}

}  // namespace hotops::graphs::passes::norm
