#include "graphs/passes/rules/conv/layout.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace hotops::graphs::passes::conv {
namespace {

using torch::jit::constant_as;

bool pools_to_one_pixel(const Node* node, const Match& match) {
  return node->kind() == aten::adaptive_avg_pool2d &&
         is_constant_list(node->input(1), {1, 1}, match);
}

/// Whether a step computes the same values in any layout, and hands its inputs' on to its result.
bool passes_layout_on(const Node* node, const Match& match) {
  static const std::set<Symbol> kSteps = [] {
    std::set<Symbol> steps = {ours("conv_block"), ours("max_pool2d"), ours("swish"),
                              ours("swiglu"),     aten::batch_norm,   aten::avg_pool2d};
    for (const std::string name :
         {"add", "sub", "mul", "div", "clamp", "relu", "relu6", "leaky_relu", "silu", "gelu",
          "sigmoid", "tanh", "hardsigmoid", "hardswish", "hardtanh"}) {
      steps.insert({Symbol::aten(name), Symbol::aten(name + "_")});
    }
    return steps;
  }();
  // A dropout draws its mask in the order of memory, so only one in eval mode may pass.
  return kSteps.contains(node->kind()) || pools_to_one_pixel(node, match) ||
         (is_dropout(node) && constant_as<bool>(node->input(2)) == false);
}

/// Whether a step's result is the same in any layout, strides included.
bool ends_layout(const Node* node, const Match& match) {
  const Symbol kind = node->kind();
  if (kind == aten::size || kind == aten::dim || kind == aten::mean) return true;
  if (!pools_to_one_pixel(node->input(0)->node(), match)) return false;
  if (kind == aten::view || kind == aten::reshape) return length_of(node->input(1), match) == 2;
  return is_call(node, aten::flatten, 3) && constant_as<int64_t>(node->input(1)) == 1 &&
         constant_as<int64_t>(node->input(2)) == -1;
}

}  // namespace

bool starts_a_network(const Node* block) {
  const Node* node = block->input(0)->node();
  while (node->kind() != block->kind() && !node->inputs().empty() && is_tensor(node->input(0)))
    node = node->input(0)->node();
  return node == block->owningGraph()->param_node();
}

bool has_unseen_layout(const Value* start, const Match& match) {
  const auto heirs_of = [&](const torch::jit::Use& use) -> Heirs {
    const Node* user = use.user;
    if (user->maybeSchema() && user->hasNamedInput("out")) return std::nullopt;
    if (passes_layout_on(user, match)) return std::vector{user->output()};
    return ends_layout(user, match) ? Heirs(std::in_place) : std::nullopt;
  };
  if (!with_heirs({start}, /*most=*/4096, heirs_of)) return false;
  // A first layer under `with no_grad` cannot see that later ones train, whose gradients would
  // tell.
  return std::ranges::none_of(nodes_in(*match.graph().block()),
                              [](const Node* node) { return node->kind() == prim::Enter; });
}

}  // namespace hotops::graphs::passes::conv
