#include "graphs/passes/rules/copies/moves.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace hotops::graphs::passes::copies {
namespace {

constexpr size_t kMostMoves = 32;  // Keeps the time linear.

bool is_int(const Value* value) { return value->type() == c10::IntType::get(); }

bool pads_with_zeros(const Node* node) {
  const auto is = [&](size_t input, const c10::IValue& expected) {
    return torch::jit::toIValue(node->input(input)) == expected;
  };
  if (is_call(node, aten::constant_pad_nd, 3)) return is(2, 0) || is(2, 0.0);
  return is_call(node, aten::pad, 4) && is(2, "constant") &&
         (node->input(3)->mustBeNone() || is(3, 0.0));
}

/// The node's word among the steps of `rearrange`. Empty if it has none.
std::string word_of(const Node* node, const Match& match) {
  const auto counted = [&](const std::string& name) {
    const std::optional<size_t> length = length_of(node->input(1), match);
    return length ? c10::str(name, ':', *length) : "";
  };
  const auto is_bound = [](const Value* value) { return is_int(value) || value->mustBeNone(); };
  if (is_call(node, aten::roll, 3)) {
    const std::optional<size_t> dims = length_of(node->input(2), match);
    return dims > 0 && dims == length_of(node->input(1), match) ? counted("roll") : "";
  }
  if (pads_with_zeros(node)) return counted("pad");
  if (is_call(node, aten::view, 2) || is_call(node, aten::reshape, 2)) return counted("reshape");
  if (is_call(node, aten::permute, 2)) return counted("permute");
  if (is_call(node, aten::transpose, 3) && is_int(node->input(1))) return "transpose";
  if (is_call(node, aten::flatten, 3) && is_int(node->input(1))) return "flatten";
  if (is_call(node, aten::slice, 5) && is_bound(node->input(2)) && is_bound(node->input(3)) &&
      torch::jit::constant_as<int64_t>(node->input(4)) == 1) {
    return "slice";
  }
  const bool is_dense = is_call(node, aten::contiguous, 2) &&
                        torch::jit::toIValue(node->input(1)) == at::MemoryFormat::Contiguous;
  return is_dense ? "contiguous" : "";
}

/// Appends the integers that go with that word.
void append_integers(Node* node, const Match& match, std::vector<Value*>& integers) {
  if (node->kind() == aten::contiguous) return;
  if (node->kind() == aten::slice) {
    const auto bound = [&](size_t input, int64_t otherwise) {
      return is_int(node->input(input)) ? node->input(input)
                                        : match.graph().insertConstant(otherwise);
    };
    integers.insert(integers.end(),
                    {node->input(1), bound(2, 0), bound(3, std::numeric_limits<int64_t>::max())});
    return;
  }
  for (Value* input :
       node->inputs().slice(1, pads_with_zeros(node) ? 1 : node->inputs().size() - 1)) {
    if (is_int(input)) integers.push_back(input);
    for (size_t i = 0; i < length_of(input, match).value_or(0); ++i)
      integers.push_back(element_of(input, i));
  }
}

bool gives_new_tensor(const Node* move) {
  return move->kind() == aten::roll || pads_with_zeros(move);
}

/// How often a move may copy its input.
size_t copies_of(const Node* move, const Match& match) {
  if (move->kind() == aten::roll) return length_of(move->input(1), match).value_or(0);
  if (move->kind() != aten::reshape && move->kind() != aten::flatten)
    return pads_with_zeros(move) || move->kind() == aten::contiguous;
  const Symbol before = move->input(0)->node()->kind();
  return before == aten::permute || before == aten::transpose || before == aten::slice;
}

}  // namespace

bool is_rearranged(Value* value, Match& match) {
  const Node* root = value->node();
  if (word_of(root, match).empty() || pads_with_zeros(root) || copies_of(root, match) == 0)
    return false;
  size_t copies = 0;
  do {
    copies += copies_of(match.nodes.emplace_back(value->node()), match);
    value = value->node()->input(0);
  } while (match.nodes.size() < kMostMoves && value->uses().size() == 1 &&
           value->node()->owningBlock() == root->owningBlock() &&
           !word_of(value->node(), match).empty());
  match.operands.push_back(value);
  return copies > 1 && std::ranges::any_of(match.nodes, gives_new_tensor);
}

Value* build_rearrange(const Match& match) {
  std::string steps;
  std::vector<Value*> integers;
  for (Node* node : std::views::reverse(match.nodes)) {
    steps += (steps.empty() ? "" : " ") + word_of(node, match);
    append_integers(node, match, integers);
  }
  Graph& graph = match.graph();
  Value* list = graph.insertNode(graph.createList(c10::IntType::get(), integers))->output();
  return graph.insert(ours("rearrange"), {match.operands.front(), steps, list});
}

bool is_size_on_the_way(Value* value, Match& match) {
  Node* size = value->node();
  if (!is_call(size, aten::size, 2) || !is_int(size->input(1))) return false;
  const Node* move = size->input(0)->node();
  if (word_of(move, match).empty() || !gives_new_tensor(move) ||
      match.memory->is_written_from(move->input(0), move) ||
      match.memory->is_written_from(move->output(), move)) {
    return false;
  }
  match.nodes.push_back(size);
  for (size_t i = 0; i < kMostMoves; ++i) {
    move = only_reader(move->output());
    if (!move || word_of(move, match).empty()) return false;
    if (copies_of(move, match) > 0 && !pads_with_zeros(move)) return true;
  }
  return false;
}

Value* build_size(const Match& match) {
  Graph& graph = match.graph();
  Node* move = match.root()->input(0)->node();
  Value* x = move->input(0);
  Value* dim = match.root()->input(1);
  Value* size = graph.insert(aten::size, {x, dim});
  if (move->kind() == aten::roll) return size;

  // A pad lists two numbers for each dim, from the last one on, and stops where it likes.
  Value* pads = move->input(1);
  const auto padded_dims = static_cast<int64_t>(length_of(pads, match).value_or(0) / 2);
  std::vector<Value*> added;
  added.reserve(padded_dims + 1);
  for (int64_t i = 0; i < padded_dims; ++i)
    added.push_back(
        graph.insert(aten::add, {element_of(pads, 2 * i), element_of(pads, 2 * i + 1)}));
  added.push_back(graph.insertConstant(0));
  Value* from_the_end = graph.insert(
      aten::remainder, {graph.insert(aten::sub, {-1, dim}), graph.insert(aten::dim, {x})});
  Value* list = graph.insertNode(graph.createList(c10::IntType::get(), added))->output();
  Value* index = graph.insert(prim::min, {from_the_end, padded_dims});
  return graph.insert(aten::add, {size, graph.insert(aten::__getitem__, {list, index})});
}

}  // namespace hotops::graphs::passes::copies
