#include "graphs/passes/effects.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

#include <algorithm>
#include <unordered_set>

namespace hotops::graphs::passes {
namespace {

using Values = std::vector<Value*>;

bool is_matched(const Match& match, const Node* node) {
  return std::ranges::find(match.nodes, node) != match.nodes.end();
}

bool writes(const Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  // The two norms update their running statistics, though their schemas do not say so.
  return (schema && schema->is_mutable()) || node->kind() == aten::batch_norm ||
         node->kind() == aten::instance_norm;
}

/// Calls, nested blocks and switches of the grad mode: nothing moves across these.
bool is_opaque(const Node* node) {
  return node->hasSideEffects() || !node->blocks().empty() ||
         node->hasAttribute(c10::attr::Subgraph);
}

/// Whether anything outside the match sees an intermediate result. What reads the target of an
/// outermost in-place operator after it has run sees the final result, and does not count.
bool leaks_an_intermediate(const Match& match) {
  const Node* root = match.nodes.front();
  const Value* target = writes(root) ? root->input(0) : nullptr;
  for (const Node* node : match.nodes) {
    if (node == root) continue;
    for (const torch::jit::Use& use : node->output()->uses()) {
      const bool sees_final_result = node->output() == target && use.user->isAfter(root);
      if (!is_matched(match, use.user) && !sees_final_result) return true;
    }
  }
  return std::ranges::any_of(match.operands,
                             [&](const Value* value) { return is_matched(match, value->node()); });
}

/// The node's values that may share memory without AliasDb's knowing. It believes the schemas, and
/// does not follow a value from one round of a loop into the next.
Values undeclared_aliases(Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const bool declared = schema && schema->returns().size() == 1 &&
                        schema->returns()[0].alias_info() && node->kind() != aten::set_;
  Values values;
  if (declared || allocates(node)) return values;

  const auto add = [&](at::ArrayRef<Value*> more) {
    values.insert(values.end(), more.begin(), more.end());
  };
  add(node->inputs());
  add(node->outputs());
  for (torch::jit::Block* block : node->blocks()) {
    add(block->inputs());
    add(block->outputs());
  }
  // A shape holds no tensor, and would tie together all that was made from it.
  std::erase_if(values, [](Value* value) { return *value->type() == *c10::ListType::ofInts(); });
  return values;
}

bool may_write_to(const std::vector<Node*>& writers, Values values) {
  if (writers.empty()) return false;
  Graph& graph = *writers.front()->owningGraph();
  const torch::jit::AliasDb aliases(graph.shared_from_this());

  std::vector<Values> groups;
  for (Node* node : all_nodes(graph)) {
    if (node->owningGraph() == &graph) groups.push_back(undeclared_aliases(node));
  }
  const auto absorb = [&](const Values& group) {
    if (!aliases.mayContainAlias(group, values)) return false;
    values.insert(values.end(), group.begin(), group.end());
    return true;
  };
  while (std::erase_if(groups, absorb) > 0) {
  }
  const torch::jit::ValueSet reached(values.begin(), values.end());
  return std::ranges::any_of(writers,
                             [&](Node* node) { return aliases.writesToAlias(node, reached); });
}

bool is_in_loop(const Node* node) {
  const Node* parent = node->owningBlock()->owningNode();
  return parent && (parent->kind() == prim::Loop || is_in_loop(parent));
}

}  // namespace

bool allocates(const Node* node) {
  static const std::unordered_set<Symbol> kAllocating = {
      kCumsum,          kMaskedCumsum,    kSwish,           kSwiglu,          kMatmul,
      kLinear,          aten::linear,     aten::matmul,     aten::mm,         aten::addmm,
      aten::bmm,        aten::conv1d,     aten::conv2d,     aten::conv3d,     aten::_convolution,
      aten::batch_norm, aten::layer_norm, aten::group_norm, aten::add,        aten::sub,
      aten::mul,        aten::div,        aten::neg,        aten::exp,        aten::tanh,
      aten::sigmoid,    aten::relu,       aten::gelu,       aten::silu,       aten::cumsum,
      aten::clone,      aten::cat,        aten::ones_like,  aten::empty_like, aten::zeros_like};
  // The same names also stand for `out=` forms, and for operators that join lists of tensors.
  return kAllocating.contains(node->kind()) && !node->schema().is_mutable() &&
         node->output()->type()->kind() == c10::TypeKind::TensorType;
}

Pattern saved_for_backward(Pattern pattern) {
  return [pattern = std::move(pattern)](Value* value, Match& match) {
    if (!pattern(value, match)) return false;
    const Node* root = match.nodes.front();
    std::vector<Node*> later_writers = all_nodes(match.graph());
    std::erase_if(later_writers, [&, repeats = is_in_loop(root)](const Node* node) {
      return node->owningGraph() != root->owningGraph() || !(repeats || node->isAfter(root)) ||
             !(writes(node) || node->hasSideEffects());
    });
    return !may_write_to(later_writers, {value});
  };
}

bool can_merge(const Match& match) {
  Node* root = match.nodes.front();
  Node* first = root;
  for (Node* node : match.nodes) {
    if (node->owningBlock() != root->owningBlock()) return false;
    if (node->isBefore(first)) first = node;
  }
  if (leaks_an_intermediate(match)) return false;

  Values already_read;
  for (Node* node = first; node != root; node = node->next()) {
    if (is_matched(match, node)) {
      already_read.insert(already_read.end(), node->inputs().begin(), node->inputs().end());
    } else if (is_opaque(node) || (writes(node) && may_write_to({node}, already_read))) {
      return false;
    }
  }
  return true;
}

}  // namespace hotops::graphs::passes
