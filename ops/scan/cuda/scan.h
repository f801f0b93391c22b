#pragma once

#include <cuda_runtime_api.h>

#include "ops/scan/cuda/plan.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cuda {

/// One launch on `stream`, after a memset if the plan has scratch. `scratch` holds
/// `plan.scratch_bytes`, and the result is aligned to 16 bytes.
cudaError_t scan(const ScanProblem& problem, const ScanPlan& plan, const Gpu& gpu, void* scratch,
                 cudaStream_t stream);

}  // namespace hotops::ops::scan::cuda
