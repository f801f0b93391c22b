#pragma once

#include "ops/rotary/cpu/kernels.h"
#include "ops/rotary/problem.h"

namespace hotops::ops::rotary::cpu {

/// Every instruction set and number of threads gives the same values.
void rotary(const Problem& problem);

/// The same on a given build of the inner loop.
void rotary(const Problem& problem, ChooseKernel* choose);

}  // namespace hotops::ops::rotary::cpu
