// A pass is a list of rules, each of which takes one small step. Later rules match what earlier
// ones made, so `relu(x @ w + b)` becomes one operator in three steps.
//
// Wherever the expression that it matches returns, a rule's replacement must return the same, for
// every shape and dtype.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphs/passes/pattern.h"

namespace hotops::graphs::passes {

struct Rule {
  std::string description;
  Pattern pattern;
  /// Gives the value that replaces the match. New nodes land just before its outermost one.
  std::function<Value*(const Match&)> build;
};

std::vector<Rule> swish_rules();
std::vector<Rule> swiglu_rules();
std::vector<Rule> cumsum_rules();
std::vector<Rule> linear_rules();

/// Applies the rules wherever that is safe, until none matches. Returns how often each one did.
std::vector<int64_t> apply_rules(const std::vector<Rule>& rules, const Weights& weights,
                                 Graph& graph);

}  // namespace hotops::graphs::passes
