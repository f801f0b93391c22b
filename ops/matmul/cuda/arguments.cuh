// What the kernels of one product share: the problem, the plan, and the layout of the scratch.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/plan.h"
#include "ops/matmul/problem.h"

namespace hotops::ops::cuda {

/// The side of the squares of the result that the guard accepts or sends to be repaired.
inline constexpr int kPatch = 32;

/// One chunk of one column of packed b, hi or lo: a row of the 128-byte swizzle.
inline constexpr int kPackedRowBytes = kChunk * 2;

struct MatmulArguments {
  MatmulProblem problem;
  MatmulPlan plan;
  char* scratch;

  /// A tile's chunk of packed b, exactly as shared memory holds it: the hi plane, then the lo
  /// plane.
  __device__ char* packed(int column_tile, int chunk) const {
    return scratch +
           (int64_t{column_tile} * plan.chunks + chunk) * (2 * kPackedRowBytes * plan.tile_columns);
  }

  __device__ float* table(int column_tile) const {
    return reinterpret_cast<float*>(scratch + plan.table_offset) +
           int64_t{column_tile} * kTableRows * plan.tile_columns;
  }

  /// For one warp's rows of one tile, a bit for each patch that the guard refused.
  __device__ uint8_t& flags(int slice, int column_tile, int64_t row) const {
    const int64_t tile_column = int64_t{slice} * plan.column_tiles + column_tile;
    return reinterpret_cast<uint8_t*>(
        scratch + plan.flags_offset)[tile_column * plan.row_tiles * (kClusterRows / kWarpRows) +
                                     row / kWarpRows];
  }

  /// Where a slice of K leaves its sums, laid out as the result. The first uses the result itself.
  __device__ float* partial(int slice) const {
    if (slice == 0) return problem.c.data;
    return reinterpret_cast<float*>(scratch + plan.partials_offset) +
           (slice - 1) * ((problem.m * problem.n + 3) & -4);
  }

  /// With several slices, bias and activation wait until those are added up.
  __device__ bool fuses_epilogue() const { return plan.slices == 1; }

  __device__ float bias(int64_t row, int64_t column) const {
    return problem.bias.data ? problem.bias(row, column) : 0.0F;
  }
};

}  // namespace hotops::ops::cuda
