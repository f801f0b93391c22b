#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/common/gpu.h"
#include "ops/norm/problem.h"

namespace hotops::ops::norm::cuda {

/// One launch on `stream`.
cudaError_t forward(const Forward& problem, const Gpu& gpu, cudaStream_t stream);

int64_t scratch_bytes(const Backward& problem, const Gpu& gpu);

/// One launch, and a second that adds up the gradients of the weight and the bias.
cudaError_t backward(const Backward& problem, const Gpu& gpu, void* scratch, cudaStream_t stream);

}  // namespace hotops::ops::norm::cuda
