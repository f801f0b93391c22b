// Finds the rewrite that is at fault for a failed check.
#pragma once

#include <optional>
#include <string>

#include "graphs/verify/reference.h"

namespace hotops::graphs::verification {

struct Blame {
  std::optional<RewritePlace> place;
  std::string explanation;
};

/// Bisects over the number of rewrites made in `original`, for the first with which `value` differs
/// from the reference's, or with which the model raises.
Blame find_fault(const ModelSource& original, Reference& reference,
                 const std::optional<std::string>& value);

}  // namespace hotops::graphs::verification
