#pragma once

#include "ops/scan/cpu/stages.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

/// Runs any scan that `stages` describe. The order of operations follows from the shape and the
/// stages alone, so the result has the same bits on any number of threads.
void run_scan(const Problem& problem, const Stages& stages);

}  // namespace hotops::ops::scan::cpu
