#include "graphs/passes/pattern.h"

#include <cmath>
#include <utility>

namespace hotops::graphs::passes {

Pattern named(std::string_view name, Pattern pattern) {
  return [name, pattern = std::move(pattern)](Value* value, Match& match) {
    const auto [entry, is_new] = match.names.try_emplace(name, value);
    return is_new ? pattern(value, match) : entry->second == value;
  };
}

Pattern satisfying(std::function<bool(const Value*)> test) {
  return [test = std::move(test)](Value* value, Match& match) {
    match.operands.push_back(value);
    return test(value);
  };
}

Pattern any() {
  return satisfying([](const Value*) { return true; });
}

Pattern typed(c10::TypePtr type) {
  return satisfying(
      [type = std::move(type)](const Value* value) { return value->type()->isSubtypeOf(*type); });
}

Pattern tensor(std::string_view name) { return named(name, typed(c10::TensorType::get())); }

Pattern weight(int64_t rank) {
  return [rank](Value* value, Match& match) { return match.weights->is_weight(value, rank); };
}

Pattern constant(c10::IValue expected) {
  return [expected = std::move(expected)](Value* value, Match&) {
    const std::optional<c10::IValue> actual = torch::jit::toIValue(value);
    return actual && !actual->isTensor() && *actual == expected;
  };
}

Pattern number(double expected) {
  const double slack = expected == std::round(expected) ? 0 : 1e-10 * std::abs(expected);
  return [expected, slack](Value* value, Match&) {
    const std::optional<double> actual = constant_number(value);
    return actual && std::abs(*actual - expected) <= slack;
  };
}

Pattern none() {
  return [](Value* value, Match&) { return value->mustBeNone(); };
}

Pattern op(Symbol kind, std::vector<Pattern> inputs) {
  return [kind, inputs = std::move(inputs)](Value* value, Match& match) {
    Node* node = value->node();
    if (node->kind() != kind || node->inputs().size() != inputs.size()) return false;
    match.nodes.push_back(node);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i](node->input(i), match)) return false;
    }
    return true;
  };
}

Pattern either(std::vector<Pattern> choices) {
  return [choices = std::move(choices)](Value* value, Match& match) {
    for (const Pattern& choice : choices) {
      Match attempt = match;
      if (choice(value, attempt)) {
        match = std::move(attempt);
        return true;
      }
    }
    return false;
  };
}

Pattern times(const Pattern& a, const Pattern& b) {
  return either({op(aten::mul, {a, b}), op(aten::mul, {b, a})});
}

Pattern plus(const Pattern& a, const Pattern& b) {
  return either({op(aten::add, {a, b, number(1)}), op(aten::add, {b, a, number(1)})});
}

}  // namespace hotops::graphs::passes
