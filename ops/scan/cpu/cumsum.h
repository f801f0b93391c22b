#pragma once

#include "ops/common/cpu/isa.h"
#include "ops/scan/cpu/stages.h"
#include "ops/scan/sum_problem.h"

namespace hotops::ops::scan::cpu {

using ChooseSumStages = Stages(const SumProblem& problem);

HOTOPS_DECLARE_PER_ISA(ChooseSumStages, sum_stages)

/// Computes a cumulative sum, with the same bits on any number of threads.
void cumsum(const SumProblem& problem);

/// The same on a given build of the inner loops.
void cumsum(const SumProblem& problem, ChooseSumStages* choose);

}  // namespace hotops::ops::scan::cpu
