// What the kernels of one product share: the problem, the plan, and the layout of the scratch.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/plan.h"
#include "ops/matmul/problem.h"

namespace hotops::ops::matmul::cuda {

/// One chunk of one column of packed b, hi or lo: a row of the 128-byte swizzle.
inline constexpr int kPackedRowBytes = kChunk * 2;

inline constexpr int kPatchRows = kBlockRows / kPatch;

/// One block's half of a unit: unit n has tiles 2n and 2n + 1. Units run down bands of rows, so
/// that those in flight together cover a square of the result and share their operands in L2.
struct Tile {
  static constexpr uint32_t kBand = 8;

  Tile() = default;
  __device__ Tile(const MatmulPlan& plan, uint32_t number) {
    const uint32_t unit = number / kClusterBlocks;
    const uint32_t per_slice = plan.row_tiles * plan.column_tiles;
    slice = unit / per_slice;
    const uint32_t in_slice = unit % per_slice;
    const uint32_t band_start = in_slice / (kBand * plan.column_tiles) * kBand;
    const uint32_t height = min(kBand, plan.row_tiles - band_start);
    const uint32_t in_band = in_slice - band_start * plan.column_tiles;
    first_row =
        (band_start + in_band % height) * kClusterRows + number % kClusterBlocks * kBlockRows;
    column_tile = in_band / height;
  }

  __device__ static uint32_t count(const MatmulPlan& plan) {
    return plan.row_tiles * plan.column_tiles * plan.slices * kClusterBlocks;
  }

  int slice;
  int first_row;
  int column_tile;
};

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

  __device__ float* table(int slice, int column_tile) const {
    return reinterpret_cast<float*>(scratch + plan.table_offset) +
           (int64_t{slice} * plan.column_tiles + column_tile) * kTableRows * plan.tile_columns;
  }

  /// A word for each row of patches of a Tile, with a bit for each that the guard refused.
  __device__ uint32_t* flags(uint32_t tile) const {
    return reinterpret_cast<uint32_t*>(scratch + plan.flags_offset) + int64_t{tile} * kPatchRows;
  }

  __device__ uint32_t& alarm() const {
    return *reinterpret_cast<uint32_t*>(scratch + plan.alarm_offset);
  }

  /// Where a slice of K leaves its sums, laid out as the result. The first uses the result itself.
  __device__ float* partial(int slice) const {
    if (slice == 0) return problem.c.data;
    return reinterpret_cast<float*>(scratch + plan.partials_offset) +
           (slice - 1) * ((problem.m * problem.n + 3) & -4);
  }

  __device__ int first_chunk(int slice) const { return slice * plan.slice_chunks; }
  __device__ int end_chunk(int slice) const { return min(first_chunk(slice + 1), plan.chunks); }

  /// With several slices, bias and activation wait until those are added up.
  __device__ bool fuses_epilogue() const { return plan.slices == 1; }

  __device__ float bias(int64_t row, int64_t column) const {
    return problem.bias.data ? problem.bias(row, column) : 0.0F;
  }
};

}  // namespace hotops::ops::matmul::cuda
