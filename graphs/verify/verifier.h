// Verification from start to end, for arguments that are made on demand.
#pragma once

#include <vector>

#include "graphs/verify/trial.h"
#include "hotops/verify.h"

namespace hotops::graphs::verification {

/// As `verify`. There must be at least one set.
Verification run_checks(const ModelSource& original, const ModelSource& rewritten,
                        const std::vector<ArgumentSet>& sets, const VerifyOptions& options);

}  // namespace hotops::graphs::verification
