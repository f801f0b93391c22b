// A part of the product that is computed again, from the original operands.
#pragma once

#include <cstdint>

#include "ops/common/cuda/activate.cuh"
#include "ops/matmul/cuda/arguments.cuh"
#include "ops/matmul/cuda/hopper.cuh"

namespace hotops::ops::matmul::cuda {

inline constexpr int kRepairThreads = 4 * kWarpgroupSize;
inline constexpr int kRepairWarps = kRepairThreads / kWarpSize;

/// threadIdx.x, read afresh. What follows from it would otherwise be worked out ahead of the loop
/// over jobs, for all kinds of job at once, and not fit in the registers.
__device__ inline uint32_t thread_number() {
  uint32_t number;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
  __builtin_assume(number < kRepairThreads);
  return number;
}

/// The product from a row and column of a tile on, over the tile's slice of K.
struct Region {
  __device__ Region(const MatmulArguments& args, const Tile& tile, int row_in_tile = 0,
                    int column_in_tile = 0)
      : slice(tile.slice),
        row(tile.first_row + row_in_tile),
        column(tile.column_tile * args.plan.tile_columns + column_in_tile),
        step(args.first_chunk(slice) * kChunk),
        rows(min(static_cast<int>(args.problem.m) - row, kBlockRows)),
        columns(min(static_cast<int>(args.problem.n) - column, args.plan.tile_columns)),
        steps(min(args.end_chunk(slice) * kChunk, static_cast<int>(args.problem.k)) - step) {}

  /// Stores what the tensor-core kernel would have: the result, or the slice's share of it. The
  /// sums are neighbours from (r, c) on, down a column or else along a row.
  template <class Sum, int kCount>
  __device__ void finish(const MatmulArguments& args, Sum (&sums)[kCount], int r, int c,
                         bool down) const {
    const MatmulProblem& p = args.problem;
    const int count = r >= rows || c >= columns ? 0 : down ? rows - r : columns - c;
    const auto for_each_item = [&](const auto& matrix, const auto& function) {
      auto* item = &matrix(row + r, column + c);
#pragma unroll
      for (int i = 0; i < kCount; ++i, item += down ? matrix.row_stride : matrix.column_stride) {
        if (i < count) function(i, item);
      }
    };
    if (args.fuses_epilogue() && p.bias.data)
      for_each_item(p.bias, [&](int i, const float* bias) { sums[i] += __ldg(bias); });
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>(sums[i]);
    if (args.fuses_epilogue()) activate(values, p.activation);
    for_each_item(Matrix<float>{args.partial(slice), p.c.row_stride, p.c.column_stride},
                  [&](int i, float* out) { *out = values[i]; });
  }

  int slice;
  int row;  ///< Where it starts.
  int column;
  int step;
  int rows;  ///< How many there are from there on, up to a tile's.
  int columns;
  int steps;
};

}  // namespace hotops::ops::matmul::cuda
