// What a value in a graph can be, as far as constants and attributes tell.
#pragma once

#include <vector>

#include "graphs/passes/engine/ir.h"

namespace hotops::graphs::passes {

/// One of `known`, or, if it is open, anything else too.
struct Possible {
  std::vector<c10::IValue> known = {};
  bool is_open = false;

  static Possible anything() { return {.is_open = true}; }

  /// Open for a list or a dictionary, whose content may change.
  static Possible only(const c10::IValue& value);

  void add(const Possible& more);
  bool includes(const c10::IValue& value) const;
};

/// The result of a node that compares or tests numbers, strings or None. Open for any other node.
Possible evaluate(const Node* node, const std::vector<Possible>& inputs);

}  // namespace hotops::graphs::passes
