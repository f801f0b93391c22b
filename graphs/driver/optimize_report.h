// What `hotops optimize` prints.
#pragma once

#include "graphs/driver/command.h"
#include "graphs/driver/verify.h"

namespace hotops::graphs::driver {

/// As text or as JSON.
void print_optimize_report(const Options& options, const OptimizeReport& report,
                           const FileVerification& result, Console& console);

}  // namespace hotops::graphs::driver
