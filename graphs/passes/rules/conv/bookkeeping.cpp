#include "graphs/passes/rules/conv/bookkeeping.h"

#include <algorithm>
#include <set>

namespace hotops::graphs::passes::conv {
namespace {

bool only_names_a_value(const Node* node) {
  return node->kind() == prim::Constant || node->kind() == prim::GetAttr ||
         node->kind() == prim::ListConstruct;
}

/// Whether the node only looks at shapes and numbers, and may raise an error about them. If
/// `may_count`, it may also add to an attribute.
bool is_check(Node* node, bool may_count) {
  static const std::set<Symbol> kSteps = {prim::If,     prim::Loop,       prim::RaiseException,
                                          aten::dim,    aten::size,       aten::len,
                                          aten::eq,     aten::ne,         aten::le,
                                          aten::add,    aten::sub,        aten::mul,
                                          aten::format, aten::__getitem__};
  if (only_names_a_value(node)) return true;
  if (node->kind() == aten::add_) {
    return may_count && node->input(0)->node()->kind() == prim::GetAttr &&
           !is_tensor(node->input(1));
  }
  return kSteps.contains(node->kind()) && std::ranges::none_of(node->outputs(), is_tensor) &&
         std::ranges::all_of(node->blocks(), [&](Block* block) {
           return std::all_of(block->nodes().begin(), block->nodes().end(),
                              [&](Node* inner) { return is_check(inner, may_count); });
         });
}

/// Each use of `self.training` reads it anew.
bool is_same_flag(const Value* a, const Value* b) {
  const Node *first = a->node(), *second = b->node();
  return a == b || (first->kind() == prim::GetAttr && second->kind() == prim::GetAttr &&
                    first->input() == second->input() &&
                    first->s(c10::attr::name) == second->s(c10::attr::name));
}

}  // namespace

bool take_bookkeeping(Node* convolution, Match& match) {
  Node* const root = match.root();
  if (convolution->owningBlock() != root->owningBlock()) return false;
  std::set<const Value*> about_dims;
  for (Node* node = convolution->next(); node != root; node = node->next()) {
    if (only_names_a_value(node) || std::ranges::count(match.nodes, node) > 0) continue;
    const bool is_for_training =
        node->kind() == prim::If && is_same_flag(node->input(), match.training) &&
        node->blocks()[1]->nodes().begin() == node->blocks()[1]->nodes().end();
    if (!is_check(node, is_for_training)) return false;
    const bool checks_dims =
        (node->kind() == aten::dim && node->input() == convolution->output()) ||
        std::ranges::any_of(node->inputs(), [&](Value* in) { return about_dims.contains(in); });
    if (checks_dims) about_dims.insert(node->outputs().begin(), node->outputs().end());
    // Any other check is the model's own, and stays where it is.
    if (is_for_training || checks_dims) match.nodes.push_back(node);
  }
  return true;
}

}  // namespace hotops::graphs::passes::conv
