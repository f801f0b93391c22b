#pragma once

#include <cuda_runtime_api.h>

#include "ops/gate/problem.h"

namespace hotops::ops::gate::cuda {

/// One launch on `stream`.
cudaError_t gate(const Problem& problem, cudaStream_t stream);

}  // namespace hotops::ops::gate::cuda
