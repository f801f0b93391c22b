// One patch again, in FP64. Infinity and NaN come out as IEEE arithmetic gives them.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/load_runs.cuh"
#include "ops/matmul/cuda/repair_region.cuh"

namespace hotops::ops::matmul::cuda {

using PatchSums = double[kRepairWarps][2][kWarpSize];

/// The whole block calls this, and each `warps` neighbouring warps share out K of one patch. Lane
/// (g, q) reads row g of `a` and column g of b, at steps 4q to 4q + 3 of every 16.
__device__ inline void repair_patch(const MatmulArguments& args, const Region& patch, int warps,
                                    PatchSums& warp_sums) {
  constexpr int kRuns = 8;  // Loads in flight are all that sets the pace.
  const int stride = warps * 16;
  const MatmulProblem& p = args.problem;
  const int warp = uniform(thread_number() / kWarpSize);
  const int lane = thread_number() % kWarpSize;
  const int own_step = (warp & (warps - 1)) * 16 + lane % 4 * 4;
  // Rows and columns past the edge repeat the last.
  const float* a = &p.a(patch.row + min(lane / 4, patch.rows - 1), patch.step + own_step);
  const float* b = &p.b(patch.step + own_step, patch.column + min(lane / 4, patch.columns - 1));

  double sums[4][2] = {};
#pragma unroll 1
  for (int left = patch.steps; left > 0; left -= kRuns * stride) {
    const auto load = [&](float (&runs)[kRuns][4], const Matrix<const float>& lines,
                          const float*& first) {
      load_runs(runs, has_vector_runs(lines, p.k), lines.column_stride, [&](int n) {
        const Run run{first, left - n * stride - own_step};
        first += stride * lines.column_stride;
        return run;
      });
    };
    float a_runs[kRuns][4];
    float b_runs[kRuns][4];
    load(a_runs, p.a, a);
    load(b_runs, p.b.transposed(), b);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (run * stride >= left) break;
      for (int i = 0; i < 4; ++i) dmma(sums[i], a_runs[run][i], b_runs[run][i]);
    }
  }

  __syncthreads();
  for (int e = 0; e < 2; ++e)
    warp_sums[warp][e][lane] = (sums[0][e] + sums[1][e]) + (sums[2][e] + sums[3][e]);
  __syncthreads();
  if ((warp & (warps - 1)) != 0) return;
  double totals[2] = {};
#pragma unroll 1
  for (int part = warp; part < warp + warps; ++part) {
    for (int e = 0; e < 2; ++e) totals[e] += warp_sums[part][e][lane];
  }
  patch.finish(args, totals, lane / 4, lane % 4 * 2, /*down=*/false);
}

}  // namespace hotops::ops::matmul::cuda
