// x * cos + cat([-x[..., h:], x[..., :h]], -1) * sin becomes rotary. A trace counts the dim from
// the front, and h may be any number, so most often only the call can tell that this halves the
// last dim. Such code becomes sliced_rotary, which looks.
#include <algorithm>
#include <limits>

#include "graphs/passes/engine/pass.h"

namespace hotops::graphs::passes::rotary {
namespace {

using torch::jit::constant_as;

bool is_int(const Value* value) { return value->type() == c10::IntType::get(); }

bool is_absent_or(const Value* value, int64_t expected) {
  return value->mustBeNone() || (is_int(value) && constant_as<int64_t>(value) == expected);
}

bool is_start(const Value* index) { return is_absent_or(index, 0); }
bool is_end(const Value* index) { return is_absent_or(index, std::numeric_limits<int64_t>::max()); }

/// A slice of a tensor with no step. Its inputs are (tensor, dim, start, end, step).
bool is_slice(const Node* node) {
  return is_call(node, aten::slice, 5) && is_absent_or(node->input(4), 1);
}

/// Whether the node is a step on the way from a tensor to a fraction of its size.
bool computes_size(const Node* node) {
  const Symbol kind = node->kind();
  return kind == aten::size || kind == aten::__getitem__ || kind == prim::NumToTensor ||
         kind == aten::Int || kind == aten::floordiv || kind == aten::floor_divide ||
         (is_call(node, aten::div, 3) && (constant_as<std::string>(node->input(2)) == "floor" ||
                                          constant_as<std::string>(node->input(2)) == "trunc"));
}

/// Finds out how two parts were cut from the match's x. The views and sizes that this takes may
/// have other users, so they join the match only if they have none.
class Cut {
 public:
  explicit Cut(Match& match) : match_(match), x_(match["x"]) {}

  /// Names the "dim". Unless that is cut at half its size, rounded down, also names the "split", or
  /// the "chunks" where the half is rounded up.
  bool find(Value* front, Value* back) {
    if (!are_slices(front->node(), back->node()) && !are_pieces(front, back)) return false;
    std::ranges::sort(seen_, [](const Node* a, const Node* b) { return a->isAfter(b); });
    for (Node* node : seen_) {
      if (dies_with_the_match(node)) match_.nodes.push_back(node);
    }
    return true;
  }

 private:
  bool are_slices(Node* front, Node* back) {
    const auto slices_x = [&](Node* node) {
      return is_slice(node) && see(node) && is_x(node->input(0));
    };
    if (!slices_x(front) || !slices_x(back)) return false;
    Value* dim = front->input(1);
    Value* split = front->input(3);
    return is_start(front->input(2)) && is_end(back->input(3)) && are_equal(dim, back->input(1)) &&
           are_equal(split, back->input(2)) && name_int("dim", dim) &&
           (is_half(split, dim) || name_int("split", split));
  }

  /// `front, back = x.chunk(2, dim)`, or the same with `split`.
  bool are_pieces(Value* front, Value* back) {
    Node* unpack = front->node();
    if (unpack->kind() != prim::ListUnpack || !unpack->outputs().equals({front, back}))
      return false;
    Node* cut = unpack->input()->node();
    const bool is_chunk = is_call(cut, aten::chunk, 3) && is_absent_or(cut->input(1), 2);
    if ((!is_chunk && !is_call(cut, aten::split, 3)) || !see(cut) || !is_x(cut->input(0)))
      return false;
    Value* size = cut->input(1);
    return name_int("dim", cut->input(2)) &&
           (is_half(size, cut->input(2)) || name_int(is_chunk ? "chunks" : "split", size));
  }

  /// Sees through slices of a whole dim, as `x[:, :, h:]` has.
  bool is_x(Value* value) {
    Node* node = value->node();
    return value == x_ || (is_slice(node) && is_start(node->input(2)) && is_end(node->input(3)) &&
                           see(node) && is_x(node->input(0)));
  }

  /// Whether the two are one value, or are computed alike from the same sizes.
  bool are_equal(Value* a, Value* b) {
    if (a == b) return true;
    if (const std::optional<int64_t> known = integer(a)) return known == integer(b);
    Node* first = a->node();
    Node* second = b->node();
    if (first->kind() != second->kind() || !computes_size(first) || !computes_size(second))
      return false;
    return see(first) && see(second) &&
           std::ranges::equal(first->inputs(), second->inputs(),
                              [&](Value* own, Value* other) { return are_equal(own, other); });
  }

  /// Whether the value is `x.size(dim) // 2`.
  bool is_half(Value* value, Value* dim) {
    Node* half = without_casts(value)->node();
    const Symbol kind = half->kind();
    if ((kind != aten::floordiv && kind != aten::floor_divide && kind != aten::div) ||
        !computes_size(half) || integer(half->input(1)) != 2 || !see(half)) {
      return false;
    }
    Node* size = without_casts(half->input(0))->node();
    if (size->inputs().size() != 2 || !see(size) || !are_equal(size->input(1), dim)) return false;
    if (size->kind() == aten::size) return size->input(0) == x_;
    Node* shape = size->input(0)->node();
    return size->kind() == aten::__getitem__ && is_call(shape, aten::size, 1) &&
           shape->input() == x_ && see(shape);
  }

  /// A trace does its arithmetic on sizes in 0-d tensors.
  Value* without_casts(Value* value) {
    Node* node = value->node();
    const bool is_cast = is_call(node, aten::Int, 1) || node->kind() == prim::NumToTensor;
    return is_cast && see(node) ? without_casts(node->input()) : value;
  }

  std::optional<int64_t> integer(const Value* value) const {
    const std::optional<c10::Scalar> number = match_.number(value);
    if (!number || !number->isIntegral(/*includeBool=*/false)) return std::nullopt;
    return number->toLong();
  }

  bool name_int(std::string_view name, Value* value) {
    return named(name, typed(c10::IntType::get()))(value, match_);
  }

  /// Whether the node would give the same where the replacement goes. If so, it is noted.
  bool see(Node* node) {
    // A shape is a list, and a traced size a tensor, so either may have changed since it was made.
    const auto is_stale = [&](const Value* input) {
      return !is_int(input) && input != x_ && computes_size(input->node()) &&
             !match_.memory->can_move(node, input->node(), {});
    };
    if (node->kind() == prim::Param || std::ranges::any_of(node->inputs(), is_stale) ||
        !match_.memory->can_move(node, match_.root(), {})) {
      return false;
    }
    seen_.push_back(node);
    return true;
  }

  bool dies_with_the_match(Node* node) const {
    const auto is_matched = [&](const Node* any) {
      return std::ranges::count(match_.nodes, any) > 0;
    };
    return !is_matched(node) && node->outputs().size() == 1 &&
           node->owningBlock() == match_.root()->owningBlock() &&
           std::ranges::count(match_.operands, node->output()) == 0 &&
           std::ranges::all_of(node->output()->uses(), is_matched, &torch::jit::Use::user);
  }

  Match& match_;
  Value* x_;
  std::vector<Node*> seen_;
};

/// Any value, which is only named: `Cut` says whether it stays.
Pattern part(std::string_view name) {
  return named(name, [](Value*, Match&) { return true; });
}

Pattern turned() {
  const Pattern parts = op(prim::ListConstruct, {op(aten::neg, {part("back")}), part("front")});
  const std::vector<Pattern> inputs = {parts, named("cat_dim", typed(c10::IntType::get()))};
  return either({op(aten::cat, inputs), op(aten::concat, inputs), op(aten::concatenate, inputs)});
}

Pattern in_order(Symbol kind, std::vector<Pattern> inputs, bool is_swapped) {
  if (is_swapped) std::swap(inputs[0], inputs[1]);
  return op(kind, std::move(inputs));
}

/// Which factor is x shows only at the end, so each order of factors and terms is tried whole.
Pattern in_any_order() {
  std::vector<Pattern> orders;
  for (int swaps = 0; swaps < 8; ++swaps) {
    // For the gradient of sin, stock saves the turned x, and we x itself.
    const Pattern x = saved_for_backward(tensor("x"));
    const Pattern first = in_order(aten::mul, {x, tensor("cos")}, (swaps & 1) != 0);
    const Pattern second = in_order(aten::mul, {turned(), tensor("sin")}, (swaps & 2) != 0);
    const Pattern sum = in_order(aten::add, {first, second, number(1)}, (swaps & 4) != 0);
    const Pattern whole = [sum](Value* value, Match& match) {
      return sum(value, match) && Cut(match).find(match["front"], match["back"]);
    };
    // Sums and products take their strides from the left.
    orders.push_back(swaps == 0 ? whole : not_viewed(whole));
  }
  return either(std::move(orders));
}

Value* build(const Match& match) {
  Graph& graph = match.graph();
  Value* split = match["split"];
  if (match["chunks"]) {
    Value* size = graph.insert(aten::size, {match["x"], match["dim"]});
    split = graph.insert(aten::floordiv, {graph.insert(aten::add, {size, 1}), 2});
  }
  const auto is_last = [&](const char* dim) { return constant_as<int64_t>(match[dim]) == -1; };
  if (!split && is_last("dim") && is_last("cat_dim"))
    return graph.insert(ours("rotary"), {match["x"], match["cos"], match["sin"]});
  return graph.insert(ours("sliced_rotary"),
                      {match["x"], match["cos"], match["sin"], match["dim"],
                       split ? split : graph.insertConstant(c10::IValue()), match["cat_dim"]});
}

// Before the passes that could take its sum or one of its products alone.
const RegisteredPass kPass({.name = "rotary",
                            .order = 7,
                            .rules = {{"x * cos + rotate_half(x) * sin", in_any_order(), build}}});

}  // namespace
}  // namespace hotops::graphs::passes::rotary
