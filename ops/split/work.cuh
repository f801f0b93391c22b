// What the kernels of one call share: the plan, the order of the tiles, and the scratch's layout.
#pragma once

#include <cstdint>

#include "ops/split/plan.h"

namespace hotops::ops::split {

/// One chunk of one column of packed b, hi or lo: a row of the 128-byte swizzle.
inline constexpr int kPackedRowBytes = kChunk * 2;

/// Rows of patches in a tile.
inline constexpr int kPatchRows = kBlockRows / kPatch;

/// One block's half of a unit: unit n has tiles 2n and 2n + 1. Units are numbered by slice, then by
/// product. Within a product they run down bands of kBand rows of units, so that those in flight
/// together cover a square of the result and share their operands in L2.
struct Tile {
  static constexpr uint32_t kBand = 8;

  Tile() = default;
  __device__ Tile(const Plan& plan, uint32_t number) {
    const uint32_t unit = number / kClusterBlocks;
    const uint32_t per_product = plan.row_tiles * plan.column_tiles;
    const uint32_t products = plan.shape.batch.count();
    slice = unit / per_product / products;
    product = unit / per_product % products;
    const uint32_t in_product = unit % per_product;
    const uint32_t band_start = in_product / (kBand * plan.column_tiles) * kBand;
    const uint32_t height = min(kBand, plan.row_tiles - band_start);
    const uint32_t in_band = in_product - band_start * plan.column_tiles;
    first_row =
        (band_start + in_band % height) * kClusterRows + number % kClusterBlocks * kBlockRows;
    column_tile = in_band / height;
  }

  __device__ static uint32_t per_slice(const Plan& plan) {
    return plan.row_tiles * plan.column_tiles * plan.shape.batch.count() * kClusterBlocks;
  }
  __device__ static uint32_t count(const Plan& plan) { return per_slice(plan) * plan.slices; }

  __device__ BatchIndex batch(const Plan& plan) const { return plan.shape.batch.index_of(product); }

  __device__ int panel(const Plan& plan) const {
    const BatchSizes& b = plan.shape.b_batch;
    return b.number_of(b.broadcast(batch(plan))) * plan.column_tiles + column_tile;
  }

  int slice;
  int product;
  int first_row;
  int column_tile;
};

struct Work {
  Plan plan;
  char* scratch;

  /// A chunk of a packed panel, exactly as shared memory holds it: the hi plane, then the lo plane.
  __device__ char* packed(int panel, int chunk) const {
    return scratch +
           (int64_t{panel} * plan.chunks + chunk) * (2 * kPackedRowBytes * plan.tile_columns);
  }

  __device__ float* table(int panel, int slice) const {
    return reinterpret_cast<float*>(scratch + plan.table_offset) +
           (int64_t{panel} * plan.slices + slice) * kTableRows * plan.tile_columns;
  }

  /// A word for each row of patches of a Tile, with a bit for each that the guard refused.
  __device__ uint32_t* flags(uint32_t tile) const {
    return reinterpret_cast<uint32_t*>(scratch + plan.flags_offset) + int64_t{tile} * kPatchRows;
  }

  __device__ uint32_t& alarm() const {
    return *reinterpret_cast<uint32_t*>(scratch + plan.alarm_offset);
  }

  /// Where a slice of K leaves its sums for one product, laid out as the result. The first slice
  /// uses the result itself.
  __device__ Matrix<float> sums(Matrix<float> result, int slice, int product) const {
    if (slice > 0) {
      result.data = reinterpret_cast<float*>(scratch + plan.partials_offset) +
                    (slice - 1) * ((plan.shape.results() + 3) & -4);
    }
    result.data += product * plan.shape.m * plan.shape.n;
    return result;
  }

  __device__ int first_chunk(int slice) const { return slice * plan.slice_chunks; }
  __device__ int end_chunk(int slice) const { return min(first_chunk(slice + 1), plan.chunks); }

  /// With several slices, the epilogue waits until those are added up.
  __device__ bool fuses_epilogue() const { return plan.slices == 1; }
};

}  // namespace hotops::ops::split
