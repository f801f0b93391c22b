#pragma once

#include <cuda_runtime_api.h>

#include "ops/common/gpu.h"
#include "ops/matmul/cuda/plan.h"
#include "ops/matmul/problem.h"

namespace hotops::ops::matmul::cuda {

/// Runs a product on a Hopper GPU. `problem` is already in the plan's terms: transposed if the plan
/// says so, with an `a` that TMA can read. `scratch` holds `plan.scratch_bytes`, and it and the
/// result are aligned to 16 bytes.
cudaError_t matmul(const MatmulProblem& problem, const MatmulPlan& plan, const Gpu& gpu,
                   void* scratch, cudaStream_t stream);

}  // namespace hotops::ops::matmul::cuda
