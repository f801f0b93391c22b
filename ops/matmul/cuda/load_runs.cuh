// Reads an operand of any layout in runs of four steps of K.
#pragma once

#include <cstdint>
#include <cstring>

#include "ops/matmul/problem.h"

namespace hotops::ops::matmul::cuda {

struct Run {
  const float* first;
  int count;  ///< From this step on, the run reads zeros. It may be negative.
};

/// Whether each row of `lines`, which are `k` long, is made of whole, aligned runs.
__device__ inline bool has_vector_runs(const Matrix<const float>& lines, int64_t k) {
  return lines.column_stride == 1 && (lines.row_stride | k) % 4 == 0 &&
         reinterpret_cast<uintptr_t>(lines.data) % sizeof(float4) == 0;
}

/// `run_at(n)` gives the n-th Run. All loads are in flight together.
template <int kRuns, class Function>
__device__ void load_runs(float (&values)[kRuns][4], bool vectors, int64_t stride,
                          const Function& run_at) {
  if (vectors) {
#pragma unroll
    for (int n = 0; n < kRuns; ++n) {
      const Run run = run_at(n);
      const float4 quad =
          run.count > 0 ? __ldg(reinterpret_cast<const float4*>(run.first)) : float4{};
      memcpy(values[n], &quad, sizeof(quad));
    }
    return;
  }
#pragma unroll
  for (int n = 0; n < kRuns; ++n) {
    Run run = run_at(n);
#pragma unroll
    for (int i = 0; i < 4; ++i, run.first += stride)
      values[n][i] = i < run.count ? __ldg(run.first) : 0.0F;
  }
}

}  // namespace hotops::ops::matmul::cuda
