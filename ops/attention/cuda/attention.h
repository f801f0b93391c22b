#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/attention/problem.h"
#include "ops/common/gpu.h"

namespace hotops::ops::attention::cuda {

/// Scratch may hold anything, and is aligned to 256 bytes.
int64_t forward_scratch_bytes(const Problem& problem);
cudaError_t forward(const Problem& problem, const Gpu& gpu, void* scratch, cudaStream_t stream);

int64_t backward_scratch_bytes(const Problem& problem);
cudaError_t backward(const Problem& problem, const GradientProblem& gradients, const Gpu& gpu,
                     void* scratch, cudaStream_t stream);

}  // namespace hotops::ops::attention::cuda
