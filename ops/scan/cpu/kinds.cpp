#include "ops/scan/cpu/kinds.h"

#include "ops/scan/cpu/engine.h"
#include "ops/scan/cpu/transposed.h"

namespace hotops::ops::scan::cpu {

void scan(Kind kind, const Problem& problem) {
  scan(kind, problem, HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), stages_for));
}

void scan(Kind kind, const Problem& problem, ChooseStages* choose) {
  run_scan(untransposed(problem), choose(kind, problem));
}

}  // namespace hotops::ops::scan::cpu
