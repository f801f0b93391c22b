// Describes expressions, and finds them in a graph. A pattern says only what an expression looks
// like; whether it can be replaced is for effects.h to say.
#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "graphs/passes/ir.h"
#include "graphs/passes/weights.h"

namespace hotops::graphs::passes {

struct Match {
  const Weights* weights = nullptr;
  std::vector<Node*> nodes = {};      ///< The expression's operators, the outermost first.
  std::vector<Value*> operands = {};  ///< What they compute on.
  std::map<std::string_view, Value*> names = {};

  Value* operator[](std::string_view name) const { return names.at(name); }
  Graph& graph() const { return *nodes.front()->owningGraph(); }
};

/// Tests the expression that gives a value, and adds what it finds to the match.
using Pattern = std::function<bool(Value*, Match&)>;

/// Names the value. A name that occurs twice in a pattern stands for one value.
Pattern named(std::string_view name, Pattern pattern);

/// An operand: any value, one of a type, or one that passes a test.
Pattern any();
Pattern typed(c10::TypePtr type);
Pattern satisfying(std::function<bool(const Value*)> test);
Pattern tensor(std::string_view name);

/// An operand that is known to be a weight with `rank` dims.
Pattern weight(int64_t rank);

/// A constant. `number` allows for an irrational one that was written out to ten digits.
Pattern constant(c10::IValue expected);
Pattern number(double expected);
Pattern none();

/// An operator with exactly these inputs, defaults included.
Pattern op(Symbol kind, std::vector<Pattern> inputs);

/// The first of the choices that matches.
Pattern either(std::vector<Pattern> choices);

/// `a * b` and `a + b`, in either order.
Pattern times(const Pattern& a, const Pattern& b);
Pattern plus(const Pattern& a, const Pattern& b);

}  // namespace hotops::graphs::passes
