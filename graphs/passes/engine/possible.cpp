#include "graphs/passes/engine/possible.h"

#include <algorithm>
#include <unordered_set>

namespace hotops::graphs::passes {
namespace {

/// nn.MultiheadAttention picks one of about twenty reasons not to take its fused kernel.
constexpr size_t kMostKnown = 32;

bool is_simple(const c10::IValue& value) {
  return value.isBool() || value.isInt() || value.isDouble() || value.isString() || value.isNone();
}

bool is_evaluated(const Node* node) {
  static const std::unordered_set<Symbol> kKinds = {
      aten::__not__, aten::__and__, aten::__or__, aten::__is__,   aten::__isnot__,
      aten::Bool,    aten::len,     aten::eq,     aten::ne,       aten::lt,
      aten::le,      aten::gt,      aten::ge,     aten::remainder};
  return kKinds.contains(node->kind()) && node->inputs().size() <= 2;
}

Possible apply_to(const Node* node, torch::jit::Stack arguments) {
  const Symbol kind = node->kind();
  const c10::IValue& last = arguments.back();
  const bool is_safe = kind == aten::__is__ || kind == aten::__isnot__
                           ? arguments.front().isNone() || last.isNone()
                           : std::ranges::all_of(arguments, is_simple) &&
                                 (kind != aten::remainder || (last.isInt() && last.toInt() > 0));
  if (!is_safe) return Possible::anything();
  try {
    node->getOperation()(arguments);
    return Possible::only(arguments.back());
  } catch (const c10::Error&) {  // A None that the code rules out before it gets here.
    return Possible::anything();
  }
}

}  // namespace

Possible Possible::only(const c10::IValue& value) {
  return is_simple(value) || value.isTensor() || value.isObject() ? Possible{.known = {value}}
                                                                  : anything();
}

void Possible::add(const Possible& more) {
  is_open |= more.is_open;
  for (const c10::IValue& value : more.known) {
    if (includes(value)) continue;
    if (known.size() < kMostKnown) {
      known.push_back(value);
    } else {
      is_open = true;
    }
  }
}

bool Possible::includes(const c10::IValue& value) const {
  return std::ranges::any_of(known, [&](const c10::IValue& other) {
    return is_simple(value) ? value == other : value.isSameIdentity(other);
  });
}

Possible evaluate(const Node* node, const std::vector<Possible>& inputs) {
  if (!is_evaluated(node)) return Possible::anything();
  Possible result{.is_open = std::ranges::any_of(inputs, &Possible::is_open)};
  for (const c10::IValue& first : inputs[0].known) {
    if (inputs.size() == 1) {
      result.add(apply_to(node, {first}));
      continue;
    }
    for (const c10::IValue& second : inputs[1].known) result.add(apply_to(node, {first, second}));
  }
  return result;
}

}  // namespace hotops::graphs::passes
