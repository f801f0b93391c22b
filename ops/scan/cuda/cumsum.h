#pragma once

#include <cuda_runtime_api.h>

#include "ops/common/gpu.h"
#include "ops/scan/cuda/plan.h"
#include "ops/scan/sum_problem.h"

namespace hotops::ops::scan::cuda {

/// One launch on `stream`, after a memset if the plan has scratch. The plan is made for
/// `sum_footprint(problem)`, `scratch` holds `plan.scratch_bytes`, and the result is aligned to 16
/// bytes.
cudaError_t cumsum(const SumProblem& problem, const Plan& plan, const Gpu& gpu, void* scratch,
                   cudaStream_t stream);

}  // namespace hotops::ops::scan::cuda
