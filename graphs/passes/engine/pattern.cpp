#include "graphs/passes/engine/pattern.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "graphs/passes/engine/effects.h"

namespace hotops::graphs::passes {
namespace {

/// Follows a value's strides through the operators that pass them on, which products do not.
bool strides_may_reach_a_view(const Value* start) {
  constexpr size_t kMostValues = 64;  // Keeps the time linear. Past it, the answer is yes.
  static const std::set<Symbol> kViews = {aten::view, aten::view_as, aten::as_strided,
                                          aten::view_as_complex};
  static const std::set<Symbol> kProducts = {
      aten::linear,   aten::matmul,   aten::mm,    aten::addmm,     aten::bmm,
      ours("linear"), ours("matmul"), ours("bmm"), ours("linears"), ours("gated_linear")};
  std::vector<const Value*> values = {start};
  for (size_t i = 0; i < values.size(); ++i) {
    for (const torch::jit::Use& use : values[i]->uses()) {
      const Node* user = use.user;
      if (kViews.contains(user->kind()) || values.size() > kMostValues) return true;
      if (kProducts.contains(user->kind())) continue;
      // What leaves a branch or a loop comes out of the node that owns it.
      if (user->kind() == prim::Return) user = user->owningBlock()->owningNode();
      if (!user) continue;
      for (const Value* output : user->outputs()) {
        if (holds_tensors(*output->type()) && std::ranges::count(values, output) == 0)
          values.push_back(output);
      }
    }
  }
  return false;
}

}  // namespace

Value* Match::operator[](std::string_view name) const {
  for (const auto& [key, value] : names) {
    if (key == name) return value;
  }
  return nullptr;
}

Value* Match::or_none(std::string_view name) const {
  Value* value = (*this)[name];
  return value ? value : graph().insertConstant(c10::IValue());
}

std::optional<c10::Scalar> Match::number(const Value* value) const {
  const std::optional<c10::IValue> constant = torch::jit::toIValue(value);
  if (!constant) return std::nullopt;
  if (constant->isInt() || constant->isDouble()) return constant->toScalar();
  if (!constant->isTensor()) return std::nullopt;

  const at::Tensor& tensor = constant->toTensor();
  if (tensor.dim() != 0 || tensor.is_complex() || !memory->is_unchanging(value)) {
    return std::nullopt;
  }
  return tensor.item();
}

Pattern named(std::string_view name, Pattern pattern) {
  return [name, pattern = std::move(pattern)](Value* value, Match& match) {
    if (const Value* known = match[name]) return known == value;
    match.names.emplace_back(name, value);
    return pattern(value, match);
  };
}

Pattern satisfying(std::function<bool(const Value*, const Match&)> test) {
  return [test = std::move(test)](Value* value, Match& match) {
    match.operands.push_back(value);
    return test(value, match);
  };
}

Pattern any() {
  return satisfying([](const Value*, const Match&) { return true; });
}

Pattern typed(c10::TypePtr type) {
  return satisfying([type = std::move(type)](const Value* value, const Match&) {
    return value->type()->isSubtypeOf(*type);
  });
}

Pattern tensor(std::string_view name) {
  return named(name, satisfying([](const Value* value, const Match& match) {
                 return value->type()->kind() == c10::TypeKind::TensorType && !match.number(value);
               }));
}

Pattern weight(int64_t rank) {
  return satisfying([rank](const Value* value, const Match& match) {
    return match.weights->is_weight(value, rank);
  });
}

Pattern saved_for_backward(Pattern pattern) {
  return [pattern = std::move(pattern)](Value* value, Match& match) {
    match.saved.push_back(value);
    return pattern(value, match) && !match.memory->is_written_from(value, match.root());
  };
}

Pattern constant(c10::IValue expected) {
  return [expected = std::move(expected)](Value* value, Match&) {
    const std::optional<c10::IValue> actual = torch::jit::toIValue(value);
    return actual && !actual->isTensor() && *actual == expected;
  };
}

Pattern number(double expected) {
  const double slack = expected == std::round(expected) ? 0 : 1e-10 * std::abs(expected);
  return [expected, slack](Value* value, Match& match) {
    const std::optional<c10::Scalar> actual = match.number(value);
    return actual && std::abs(actual->toDouble() - expected) <= slack;
  };
}

Pattern none() {
  return [](Value* value, Match&) { return value->mustBeNone(); };
}

std::optional<size_t> length_of(const Value* list, const Match& match) {
  if (*list->type() != *c10::ListType::ofInts() || !match.memory->is_unchanging(list)) {
    return std::nullopt;
  }
  if (const auto whole = torch::jit::toIValue(list)) return whole->toListRef().size();
  if (list->node()->kind() != prim::ListConstruct) return std::nullopt;
  return list->node()->inputs().size();
}

Value* element_of(Value* list, size_t index) {
  const auto whole = torch::jit::toIValue(list);
  return whole ? list->owningGraph()->insertConstant(whole->toListRef()[index])
               : list->node()->input(index);
}

bool is_constant_list(const Value* list, const std::vector<int64_t>& expected, const Match& match) {
  if (!length_of(list, match)) return false;
  if (const auto whole = torch::jit::toIValue(list)) return whole->toIntVector() == expected;
  return std::ranges::equal(list->node()->inputs(), expected, {}, torch::jit::constant_as<int64_t>);
}

Pattern op(Symbol kind, std::vector<Pattern> inputs) {
  return [kind, inputs = std::move(inputs)](Value* value, Match& match) {
    const bool is_root = match.nodes.empty();
    Node* node = (is_root ? value : take_dropouts(value, match))->node();
    if (node->kind() != kind || node->inputs().size() != inputs.size() ||
        (!is_root && node->outputs().size() != 1)) {
      return false;
    }
    match.nodes.push_back(node);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i](node->input(i), match)) return false;
    }
    return true;
  };
}

Pattern op_with(Symbol kind, std::vector<std::pair<std::string, Pattern>> inputs) {
  return [kind, inputs = std::move(inputs)](Value* value, Match& match) {
    const Node* node = producer_of(value);
    if (node->kind() != kind) return false;
    std::vector<Pattern> all(node->inputs().size(), any());
    for (const auto& [name, pattern] : inputs) all[index_of_input(node, name)] = pattern;
    return op(kind, std::move(all))(value, match);
  };
}

Pattern op_or_in_place(Symbol kind, const std::vector<Pattern>& inputs) {
  const Symbol in_place = Symbol::fromQualString(std::string(kind.toQualString()) + "_");
  return either({op(kind, inputs), op(in_place, inputs)});
}

Value* take_dropouts(Value* value, Match& match) {
  for (Node* node = value->node(); is_dropout(node); node = value->node()) {
    Value* flag = node->input(2);
    const std::optional<bool> is_on = torch::jit::constant_as<bool>(flag);
    if (is_on != false && torch::jit::constant_as<double>(node->input(1)) != 0.0) {
      if (is_on || (match.training && match.training != flag)) break;
      match.training = flag;
    }
    match.nodes.push_back(node);
    value = node->input(0);
  }
  return value;
}

Pattern no_dropout() {
  return [](Value* value, Match& match) {
    if (const auto known = torch::jit::constant_as<double>(value)) return *known == 0;
    // A call that is already in the branch for training stays there.
    const Node* branch = match.root()->owningBlock()->owningNode();
    if (branch && branch->kind() == prim::If &&
        branch->blocks()[0] == match.root()->owningBlock()) {
      const Node* condition = branch->input()->node();
      if (condition->kind() == aten::Bool && condition->input() == value) return false;
    }
    return std::exchange(match.training, value) == nullptr;
  };
}

Node* producer_of(Value* value) {
  return is_dropout(value->node()) ? producer_of(value->node()->input(0)) : value->node();
}

Pattern kept(Pattern pattern) {
  return [pattern = std::move(pattern)](Value* value, Match& match) {
    if (std::ranges::count(match.kept, value) == 0) match.kept.push_back(value);
    return pattern(value, match);
  };
}

Pattern not_viewed(Pattern pattern) {
  return [pattern = std::move(pattern)](Value* value, Match& match) {
    return pattern(value, match) && !strides_may_reach_a_view(value);
  };
}

Pattern either(std::vector<Pattern> choices) {
  return [choices = std::move(choices)](Value* value, Match& match) {
    const Match before = match;
    for (const Pattern& choice : choices) {
      if (choice(value, match)) return true;
      match = before;
    }
    return false;
  };
}

Pattern perhaps_reshaped(const Pattern& pattern, std::string_view shape) {
  const Pattern sizes = named(shape, typed(c10::ListType::ofInts()));
  return either({pattern, op(aten::view, {pattern, sizes}), op(aten::reshape, {pattern, sizes})});
}

Pattern times(const Pattern& a, const Pattern& b) {
  return either({op(aten::mul, {a, b}), op(aten::mul, {b, a})});
}

Pattern plus(const Pattern& a, const Pattern& b) {
  return either({op(aten::add, {a, b, number(1)}), op(aten::add, {b, a, number(1)})});
}

}  // namespace hotops::graphs::passes
