#pragma once

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::scan {

/// A forward scan of `input`, with its dim flipped before and after. The pattern that `scan_of`
/// makes must name the scan's "dim" and "reverse".
Pattern between_flips(Pattern (*scan_of)(const Pattern&), const Pattern& input);

}  // namespace hotops::graphs::passes::scan
