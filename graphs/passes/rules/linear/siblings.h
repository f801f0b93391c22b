// Linear layers of one input, such as those that make an attention's query, key and value.
#pragma once

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::linear {

/// The last of `count` such layers. The results of the earlier ones are kept.
Pattern siblings(size_t count);

Value* build_siblings(const Match& match);

}  // namespace hotops::graphs::passes::linear
