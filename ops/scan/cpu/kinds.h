#pragma once

#include "ops/common/cpu/isa.h"
#include "ops/scan/cpu/stages.h"
#include "ops/scan/kind.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

using ChooseStages = Stages(Kind kind, const Problem& problem);

HOTOPS_DECLARE_PER_ISA(ChooseStages, stages_for)

/// Computes a scan, with the same bits on any number of threads.
void scan(Kind kind, const Problem& problem);

/// The same on a given build of the inner loops.
void scan(Kind kind, const Problem& problem, ChooseStages* choose);

}  // namespace hotops::ops::scan::cpu
