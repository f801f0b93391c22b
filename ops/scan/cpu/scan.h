#pragma once

#include "ops/scan/cpu/stages.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

/// Computes a cumulative sum, with the same bits on any number of threads.
void scan(const ScanProblem& problem);

/// The same on a given build of the inner loops.
void scan(const ScanProblem& problem, ChooseScanStages* choose);

}  // namespace hotops::ops::scan::cpu
