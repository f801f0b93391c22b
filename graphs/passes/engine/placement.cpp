#include "graphs/passes/engine/placement.h"

#include <algorithm>

#include "graphs/passes/engine/effects.h"

namespace hotops::graphs::passes {
namespace {

bool is_matched(const Match& match, const Node* node) {
  return node && (std::ranges::count(match.nodes, node) > 0 ||
                  is_matched(match, node->owningBlock()->owningNode()));
}

/// Whether other code, or the replacement itself, needs a result that the replacement lacks.
bool leaks_an_intermediate(const Match& match) {
  const Value* overwritten = overwritten_by_root(match);
  for (Node* node : match.nodes) {
    if (node == match.root()) continue;
    for (const Value* result : node->outputs()) {
      if (std::ranges::count(match.kept, result) > 0) continue;
      for (const torch::jit::Use& use : result->uses()) {
        const bool sees_final_result = result == overwritten && use.user->isAfter(match.root());
        if (!is_matched(match, use.user) && !sees_final_result) return true;
      }
    }
  }
  return std::ranges::any_of(match.operands, [&](const Value* value) {
    return std::ranges::count(match.nodes, value->node()) > 0;
  });
}

/// Whether nobody can tell if a matched node's write to `target` is left out.
bool is_scratch(const Match& match, const Value* target) {
  while (is_matched(match, target->node()) && !allocates(target->node())) {
    target = target->node()->input(0);
  }
  // From a nested block, the one user could be a loop that sees its own writes.
  return is_matched(match, target->node()) ||
         (allocates(target->node()) && target->uses().size() == 1 &&
          target->node()->owningBlock() == match.root()->owningBlock());
}

/// Whether a matched in-place step writes to something that other code can see.
bool drops_a_visible_write(const Match& match) {
  for (Node* node : match.nodes) {
    // Such a batch norm writes only in training, for which it stays as it is.
    if (node->kind() == aten::batch_norm && node->namedInput("training") == match.training)
      continue;
    for (const Value* target : written_inputs(node)) {
      const auto is_overwritten = [&](const Value* result) {
        return result->node() != node && match.memory->may_alias(result, target);
      };
      if (!is_scratch(match, target) || std::ranges::any_of(match.kept, is_overwritten)) {
        return true;
      }
    }
  }
  return false;
}

/// The outermost node, or the first before it that uses a kept result, in a nested block perhaps.
Node* latest_place(const Match& match) {
  Node* place = match.root();
  for (const Value* result : match.kept) {
    for (const torch::jit::Use& use : result->uses()) {
      Node* user = use.user;
      while (user->owningBlock() != place->owningBlock()) user = user->owningBlock()->owningNode();
      if (!is_matched(match, user) && user->isBefore(place)) place = user;
    }
  }
  return place;
}

/// Whether a dropout would move past other code that draws random numbers, so that a seed would no
/// longer give what it gave.
bool reorders_draws(const Match& match, const Node* place) {
  if (!match.training) return false;
  return std::ranges::any_of(match.nodes, [&](const Node* dropout) {
    if (!is_dropout(dropout)) return false;
    const auto [first, last] =
        dropout->isBefore(place) ? std::pair(dropout, place) : std::pair(place, dropout);
    for (const Node* node = first; node != last; node = node->next()) {
      if (!is_matched(match, node) && node->maybeSchema() && node->isNondeterministic())
        return true;
    }
    return false;
  });
}

/// Whether `node` can run at the place. A layer reads its weights just before it uses them, so
/// those reads may have to move too.
bool bring(const Match& match, std::span<Node* const> moving, Node* node, Placement& placement) {
  for (const Node* part : with_nested({node})) {
    if (!match.memory->can_move(part, placement.place, moving)) return false;
  }
  for (Value* input : node->inputs()) {
    Node* source = input->node();
    if (source->owningBlock() != node->owningBlock() || source->kind() == prim::Param ||
        source->isBefore(placement.place) || is_matched(match, source) ||
        std::ranges::count(placement.hoisted, source) > 0) {
      continue;
    }
    const Symbol kind = source->kind();
    const bool is_free = kind == prim::Constant || kind == prim::GetAttr ||
                         kind == prim::ListConstruct || kind == aten::t;
    const auto is_made_by_match = [&](Value* part) { return is_matched(match, part->node()); };
    if (!is_free || std::ranges::any_of(source->inputs(), is_made_by_match) ||
        !bring(match, moving, source, placement)) {
      return false;
    }
    placement.hoisted.push_back(source);
  }
  return true;
}

}  // namespace

Value* overwritten_by_root(const Match& match) {
  for (Value* target : written_inputs(match.root())) {
    if (target == match.root()->input(0) && is_matched(match, target->node())) return target;
  }
  return nullptr;
}

std::optional<Placement> find_placement(const Match& match) {
  const auto is_elsewhere = [&](const Node* node) {
    return node->owningBlock() != match.root()->owningBlock();
  };
  if (std::ranges::any_of(match.nodes, is_elsewhere) || leaks_an_intermediate(match) ||
      drops_a_visible_write(match)) {
    return std::nullopt;
  }
  Placement placement{.place = latest_place(match)};
  if (reorders_draws(match, placement.place)) return std::nullopt;
  const std::vector<Node*> moving = with_nested(match.nodes);
  for (Node* node : match.nodes) {
    if (!bring(match, moving, node, placement)) return std::nullopt;
  }
  for (const Value* operand : match.saved) {
    if (match.memory->is_written_from(operand, placement.place)) return std::nullopt;
  }
  return placement;
}

}  // namespace hotops::graphs::passes
