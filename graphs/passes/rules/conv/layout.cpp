#include "graphs/passes/rules/conv/layout.h"

#include <set>
#include <unordered_set>
#include <vector>

#include "graphs/passes/engine/effects.h"

namespace hotops::graphs::passes::conv {
namespace {

using torch::jit::constant_as;

bool is_tensor(const Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }

/// Whether a step's result, though not its values, depends on the strides of its inputs.
bool passes_layout_on(const Node* node) {
  static const std::set<Symbol> kSteps = [] {
    std::set<Symbol> steps = {ours("conv_block"),       ours("max_pool2d"), ours("swish"),
                              ours("swiglu"),           aten::batch_norm,   aten::avg_pool2d,
                              aten::adaptive_avg_pool2d};
    for (const std::string name :
         {"add", "sub", "mul", "div", "relu", "relu6", "leaky_relu", "silu", "gelu", "sigmoid",
          "hardsigmoid", "hardswish", "hardtanh"}) {
      steps.insert({Symbol::aten(name), Symbol::aten(name + "_")});
    }
    return steps;
  }();
  // A dropout draws its mask in the order of memory.
  return kSteps.contains(node->kind()) ||
         (is_dropout(node) && constant_as<bool>(node->input(2)) == false);
}

/// Whether a step gives a contiguous (batch, features) from any layout.
bool flattens(const Node* node, const Match& match) {
  const Value* input = node->input(0);
  const Node* source = input->node();
  const bool is_pooled = source->kind() == aten::adaptive_avg_pool2d;
  const bool is_one_pixel = is_pooled && is_constant_list(source->input(1), {1, 1}, match);
  if (node->kind() == aten::view || node->kind() == aten::reshape)
    return is_one_pixel && length_of(node->input(1), match) == 2;
  if (!is_call(node, aten::flatten, 3) || constant_as<int64_t>(node->input(1)) != 1 ||
      constant_as<int64_t>(node->input(2)) != -1) {
    return false;
  }
  // What was a view may become a copy, which any other reader could tell after a write.
  return is_one_pixel || ((is_pooled || allocates(source)) && only_reader(input) == node &&
                          source->owningBlock() == node->owningBlock());
}

bool ends_layout(const Node* node, const Match& match) {
  static const std::set<Symbol> kBlind = {aten::size, aten::dim, aten::mean};
  return kBlind.contains(node->kind()) || flattens(node, match);
}

}  // namespace

bool starts_a_network(const Node* block) {
  const Node* node = block->input(0)->node();
  while (node->kind() != block->kind() && !node->inputs().empty() && is_tensor(node->input(0)))
    node = node->input(0)->node();
  return node == block->owningGraph()->param_node();
}

bool has_unseen_layout(const Value* start, const Match& match) {
  std::unordered_set<const Value*> reached = {start};
  for (std::vector<const Value*> waiting = {start}; !waiting.empty();) {
    const Value* value = waiting.back();
    waiting.pop_back();
    for (const auto& [user, offset] : value->uses()) {
      if (user->maybeSchema() && user->hasNamedInput("out")) return false;
      const Node* owner =
          user->kind() == prim::Return ? user->owningBlock()->owningNode() : nullptr;
      const bool leaves_a_branch = owner && owner->kind() == prim::If;
      if (leaves_a_branch || passes_layout_on(user)) {
        const Value* heir = leaves_a_branch ? owner->output(offset) : user->output();
        if (reached.insert(heir).second) waiting.push_back(heir);
      } else if (!ends_layout(user, match)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace hotops::graphs::passes::conv
