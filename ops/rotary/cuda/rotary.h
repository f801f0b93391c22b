#pragma once

#include <cuda_runtime_api.h>

#include "ops/rotary/problem.h"

namespace hotops::ops::rotary::cuda {

/// One launch on `stream`.
cudaError_t rotary(const Problem& problem, cudaStream_t stream);

}  // namespace hotops::ops::rotary::cuda
