// Results depend on the inputs and the instruction set alone, and not on the number of threads.
#pragma once

#include "ops/norm/cpu/kernels.h"
#include "ops/norm/problem.h"

namespace hotops::ops::norm::cpu {

/// The build of the inner loops for this processor.
ChooseKernels* chosen_kernels();

void forward(const Forward& problem, ChooseKernels* choose = chosen_kernels());

int64_t scratch_bytes(const Backward& problem);

void backward(const Backward& problem, void* scratch, ChooseKernels* choose = chosen_kernels());

}  // namespace hotops::ops::norm::cpu
