// Policies for both engines that compose the maps h -> a * h + b. These carry a pair, and do not
// commute.
#pragma once

#include "ops/common/gpu.h"
#include "ops/scan/cuda/plan.h"
#include "ops/scan/problem.h"

struct CUstream_st;

namespace hotops::ops::scan::affine_maps {

enum class Kind {
  /// (b, a) -> h, where h = a * h + b from `initial`. a is uint8 and the rest int64.
  kIntegers,
  /// The same in half, carried in float or double.
  kHalves,
  /// (grad, a, h) -> (g, g * the next h), where g = grad + u and u = a * (grad + u) from 0, all in
  /// int32. Run exclusive and against the direction of the above, these are its gradients for b
  /// and a.
  kGradient,
};

void run_on_cpu(Kind kind, const Problem& problem);

cuda::Footprint footprint(Kind kind);

/// Returns a cudaError_t.
int run_on_gpu(Kind kind, const Problem& problem, const cuda::Plan& plan, const Gpu& gpu,
               void* scratch, CUstream_st* stream);

}  // namespace hotops::ops::scan::affine_maps
