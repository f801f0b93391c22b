// Computes again, in FP64 and from the original operands, the patches that the guard refused.
//
// On ordinary data there are none, and the kernel ends after one look at the flags. A block takes a
// patch and its warps share out K, so a lone patch delays the result as little as it can. Infinity
// and NaN come out as IEEE arithmetic gives them.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/activate.cuh"
#include "ops/matmul/cuda/arguments.cuh"
#include "ops/matmul/cuda/hopper.cuh"
#include "ops/matmul/cuda/load_run.cuh"

namespace hotops::ops::cuda {

inline constexpr int kRepairThreads = 256;
inline constexpr int kRepairWarps = kRepairThreads / kWarpSize;

struct Patch {
  __device__ Patch(const MatmulProblem& p, int64_t number) {
    const int64_t across = (p.n + kPatch - 1) / kPatch;
    row = number / across * kPatch;
    column = number % across * kPatch;
  }

  __device__ bool refused(const MatmulArguments& args) const {
    if (row >= args.problem.m) return false;
    const int tile = static_cast<int>(column) / args.plan.tile_columns;
    uint32_t flags = 0;
#pragma unroll 2
    for (int slice = 0; slice < args.plan.slices; ++slice) {
      flags |= args.flags(slice, tile, row) | args.flags(slice, tile, row + kWarpRows);
    }
    return flags >> (static_cast<int>(column) % args.plan.tile_columns / kPatch) & 1;
  }

  int64_t row;
  int64_t column;
};

/// A thread's operands for 16 steps of K: at steps 4q to 4q + 3, every eighth row and column.
struct PatchOperands {
  static constexpr int kSteps = 16;

  __device__ PatchOperands(const MatmulProblem& p, const Patch& patch, int64_t first_step) {
    const int g = threadIdx.x % kWarpSize / 4;
    const int64_t step = first_step + threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < 4; ++i) {  // Rows and columns past the edge repeat the last.
      load_run(a[i], &p.a(min(patch.row + 8 * i + g, p.m - 1), step), p.a.column_stride,
               p.k - step);
      load_run(b[i], &p.b(step, min(patch.column + 8 * i + g, p.n - 1)), p.b.row_stride,
               p.k - step);
    }
  }

  float a[4][4];
  float b[4][4];
};

/// This warp's part of K. sums[i][j] is the 16 x 8 piece at rows 16i and columns 8j of the patch.
__device__ inline void multiply_patch(const MatmulProblem& p, const Patch& patch,
                                      double (&sums)[2][4][4]) {
  constexpr int kStride = kRepairWarps * PatchOperands::kSteps;
  int64_t step = threadIdx.x / kWarpSize * PatchOperands::kSteps;
  PatchOperands next(p, patch, step);
#pragma unroll 1
  for (; step < p.k; step += kStride) {
    const PatchOperands now = next;
    next = PatchOperands(p, patch, step + kStride);
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      for (int i = 0; i < 2; ++i) {
        for (int j = 0; j < 4; ++j)
          dmma(sums[i][j], now.a[2 * i][s], now.a[2 * i + 1][s], now.b[j][s]);
      }
    }
  }
}

__device__ inline void repair_patch(const MatmulArguments& args, const Patch& patch) {
  __shared__ double total[kPatch][kPatch + 1];
  const MatmulProblem& p = args.problem;
  double sums[2][4][4] = {};
  multiply_patch(p, patch, sums);

  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int warp = 0; warp < kRepairWarps; ++warp) {
    __syncthreads();
    if (warp != threadIdx.x / kWarpSize) continue;
#pragma unroll
    for (int n = 0; n < 32; ++n) {
      const int i = n / 16, j = n / 4 % 4, e = n % 4;
      double& cell = total[16 * i + e / 2 * 8 + lane / 4][8 * j + lane % 4 * 2 + e % 2];
      cell = sums[i][j][e] + (warp == 0 ? 0 : cell);
    }
  }
  __syncthreads();

  for (int n = threadIdx.x; n < kPatch * kPatch; n += kRepairThreads) {
    const int64_t row = patch.row + n / kPatch;
    const int64_t column = patch.column + n % kPatch;
    if (row >= p.m || column >= p.n) continue;
    float value[] = {static_cast<float>(total[n / kPatch][n % kPatch] + args.bias(row, column))};
    activate(value, p.activation);
    p.c(row, column) = value[0];
  }
}

__global__ void __launch_bounds__(kRepairThreads, 1)
    repair_kernel(const __grid_constant__ MatmulArguments args) {
  __shared__ uint32_t refused[kRepairWarps];
  cudaGridDependencySynchronize();
  // Neighbouring patches go to different blocks, since bad ones come in rows and columns.
  for (int64_t first = blockIdx.x; Patch(args.problem, first).row < args.problem.m;
       first += int64_t{gridDim.x} * kRepairThreads) {
    const auto patch = [&](int thread) {
      return Patch(args.problem, first + int64_t{thread} * gridDim.x);
    };
    const uint32_t votes = __ballot_sync(kAllLanes, patch(threadIdx.x).refused(args));
    if (threadIdx.x % kWarpSize == 0) refused[threadIdx.x / kWarpSize] = votes;
    if (!__syncthreads_or(votes != 0)) continue;
#pragma unroll 1
    for (int warp = 0; warp < kRepairWarps; ++warp) {
      for (uint32_t lanes = refused[warp]; lanes != 0; lanes &= lanes - 1) {
        repair_patch(args, patch(warp * kWarpSize + __ffs(static_cast<int>(lanes)) - 1));
      }
    }
    __syncthreads();
  }
}

}  // namespace hotops::ops::cuda
