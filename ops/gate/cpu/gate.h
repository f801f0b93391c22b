#pragma once

#include "ops/gate/cpu/kernels.h"
#include "ops/gate/problem.h"

namespace hotops::ops::gate::cpu {

/// An element's result depends on its inputs and the instruction set alone.
void gate(const Problem& problem);

/// The same on a given build of the inner loops.
void gate(const Problem& problem, ChooseKernel* choose);

}  // namespace hotops::ops::gate::cpu
