// A pass is a list of rules, each of which takes one small step. Later rules match what earlier
// ones made, so `relu(x @ w + b)` becomes one operator in three steps.
//
// Wherever the expression that it matches returns, a rule's replacement must return the same, for
// every shape and dtype.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes {

struct Rule {
  std::string description;
  Pattern pattern;
  /// Inserts the replacement, at the graph's insertion point, and gives its result. If there are
  /// several, that is the tuple of one operator: the outermost node's results, then the `kept`
  /// ones.
  std::function<Value*(const Match&)> build;
  /// A late rule is tried only when no other rule of any pass matches, and from a function's end to
  /// its start. That suits one whose nodes other rules could make more of.
  bool is_late = false;
};

struct Pass {
  std::string name;
  /// Lower ones run first. Where two passes could take one node, the one that saves more should.
  int order;
  std::vector<Rule> rules;
};

using Passes = std::vector<const Pass*>;

/// Every registered pass, in the order in which they run.
const Passes& all_passes();

/// Each file in rules/ defines one of these, and so nothing else needs to list the passes.
class RegisteredPass {
 public:
  explicit RegisteredPass(Pass pass);

 private:
  Pass pass_;
};

}  // namespace hotops::graphs::passes
