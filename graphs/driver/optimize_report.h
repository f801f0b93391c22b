// What `hotops optimize` prints.
#pragma once

#include "graphs/driver/command.h"
#include "graphs/driver/verify.h"

namespace hotops::graphs::driver {

/// As text or as JSON.
void print_optimize_report(const Options& options, const OptimizeReport& report,
                           const FileVerification& result, Console& console);

// The parts that `python -m hotops optimize` prints too.
Json timing_json(const Latency& before, const Latency& after);
void print_timing(const Latency& before, const Latency& after, Console& console);
Json reach_json(const Reach& reach);
void print_reach(const Reach& reach, Console& console);

}  // namespace hotops::graphs::driver
