// Describes expressions, and finds them in a graph. A pattern says only what an expression looks
// like; whether it can be replaced is for placement.h to say.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graphs/passes/engine/ir.h"
#include "graphs/passes/engine/memory.h"
#include "graphs/passes/engine/weights.h"

namespace hotops::graphs::passes {

struct Match {
  const Weights* weights = nullptr;
  const Memory* memory = nullptr;
  std::vector<Node*> nodes = {};      ///< The expression's operators, the outermost first.
  std::vector<Value*> operands = {};  ///< What they compute on.
  std::vector<Value*> saved = {};     ///< Operands that the backward pass may read.
  std::vector<Value*> kept = {};      ///< Intermediate results that the replacement gives too.
  std::vector<std::pair<std::string_view, Value*>> names = {};
  /// The flag or the probability of a dropout among the nodes, or the flag of a batch norm, if that
  /// decides at run time what it does. The replacement then holds only while this is false or 0.
  Value* training = nullptr;

  /// The value of that name, or null if the choice that matched has none.
  Value* operator[](std::string_view name) const;

  /// The same for a replacement's optional argument: None is inserted in the place of null.
  Value* or_none(std::string_view name) const;

  /// The outermost operator.
  Node* root() const { return nodes.front(); }
  Graph& graph() const { return *root()->owningGraph(); }

  /// The value of a real constant. Tracing turns a number into a 0-d tensor, which counts too.
  std::optional<c10::Scalar> number(const Value* value) const;
};

/// Tests the expression that gives a value, and adds what it finds to the match.
using Pattern = std::function<bool(Value*, Match&)>;

/// Names the value. A name that occurs twice in a pattern stands for one value.
Pattern named(std::string_view name, Pattern pattern);

/// An operand: any value, one of a type, or one that passes a test.
Pattern any();
Pattern typed(c10::TypePtr type);
Pattern satisfying(std::function<bool(const Value*, const Match&)> test);

/// A named operand that is a tensor. A traced number is none: beside a stock operator the executor
/// reads it as a number, which promotes dtypes otherwise than a tensor does.
Pattern tensor(std::string_view name);

/// An operand that is known to be a weight with `rank` dims.
Pattern weight(int64_t rank);

/// An operand that our operator may save for its backward pass, where stock saves something made
/// from it. It matches only if the function does not go on to write to it, which would spoil that.
Pattern saved_for_backward(Pattern pattern);

/// A constant. `number` allows for an irrational one that was written out to ten digits.
Pattern constant(c10::IValue expected);
Pattern number(double expected);
Pattern none();

/// The length of a list of ints that is a constant or is made in place, and that nothing changes.
std::optional<size_t> length_of(const Value* list, const Match& match);

/// Such a list's element, which is inserted as a constant if the list is one.
Value* element_of(Value* list, size_t index);

/// Whether the value is this list of ints, and nothing changes it.
bool is_constant_list(const Value* list, const std::vector<int64_t>& expected, const Match& match);

/// An operator with exactly these inputs, defaults included. Only the outermost may have several
/// results. Any other may be followed by dropouts that do nothing in eval mode.
Pattern op(Symbol kind, std::vector<Pattern> inputs);

/// An operator whose inputs of these names match, whatever its others are.
Pattern op_with(Symbol kind, std::vector<std::pair<std::string, Pattern>> inputs);

/// `op`, or its in-place form, whose name ends in an underscore.
Pattern op_or_in_place(Symbol kind, const std::vector<Pattern>& inputs);

/// Adds such dropouts to the match, and gives what they were applied to.
Value* take_dropouts(Value* value, Match& match);

/// The probability of an operator's own dropout, which the replacement is to take for 0.
Pattern no_dropout();

/// The operator that `op` matched for this value.
Node* producer_of(Value* value);

/// An operator whose result other code may use too, before or after the outermost one, as it does
/// the sum in `norm(x + residual)`. The replacement gives it as a further result.
Pattern kept(Pattern pattern);

/// An expression whose replacement may lay its result out otherwise. It matches only if the
/// function takes no `view` that could then fail.
Pattern not_viewed(Pattern pattern);

/// The first of the choices that matches.
Pattern either(std::vector<Pattern> choices);

/// The expression as it is, or its `view` or `reshape` to a shape that gets this name.
Pattern perhaps_reshaped(const Pattern& pattern, std::string_view shape);

/// `a * b` and `a + b`, in either order.
Pattern times(const Pattern& a, const Pattern& b);
Pattern plus(const Pattern& a, const Pattern& b);

}  // namespace hotops::graphs::passes
