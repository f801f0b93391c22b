// Applies passes to one graph.
#pragma once

#include <cstdint>
#include <functional>

#include "graphs/passes/engine/pass.h"

namespace hotops::graphs::passes {

/// Is asked before each rewrite, and given the outermost node of what would be replaced.
using Permit = std::function<bool(const Pass&, const Rule&, const Node* root)>;

enum class LateRules : uint8_t { kWithout, kWith };

/// Applies the rules wherever that is safe and permitted, until none matches, in the same order at
/// each call. No block in which something was rewritten is destroyed. Returns whether anything
/// changed.
bool rewrite(Graph& graph, const Passes& passes, LateRules late, const Weights& weights,
             const Permit& permit);

}  // namespace hotops::graphs::passes
