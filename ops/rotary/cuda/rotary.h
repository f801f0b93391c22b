#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/rotary/problem.h"

namespace hotops::ops::rotary::cuda {

/// The kernels count rows, and the elements of one, in 32 bits.
inline constexpr int64_t kMaxSize = int64_t{1} << 30;

/// One launch on `stream`.
cudaError_t rotary(const Problem& problem, cudaStream_t stream);

}  // namespace hotops::ops::rotary::cuda
