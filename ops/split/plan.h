// How a batch of products is laid on a Hopper GPU, and how long that should take. Plain arithmetic,
// so it is tested without a GPU. docs/matmul.md has a picture.
//
// One operand, `a`, streams through the tensor cores straight from where it lies. The other, `b`,
// is packed into scratch first. A cluster of two blocks computes one *unit* at a time: 256 rows by
// `tile_columns` of one result, over one *slice* of K.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/common/gpu.h"
#include "ops/split/shape.h"

namespace hotops::ops::split {

/// Steps of K that share a scale and a tensor-core accumulator. The tensor cores truncate as they
/// add, and this many steps keep that below FP32's own rounding.
inline constexpr int kChunk = 64;
/// Chunks that one FP32 accumulator may add up within the error bound.
inline constexpr int kMaxSliceChunks = 128;
inline constexpr int kWarpRows = 16;
inline constexpr int kBlockRows = 128;
inline constexpr int kClusterBlocks = 2;
inline constexpr int kClusterRows = kClusterBlocks * kBlockRows;
/// The wide tile is the most that the registers hold; the narrow one wastes less on small results.
inline constexpr int kWideTile = 192;
inline constexpr int kNarrowTile = 128;

/// The side of the squares of the result that the guard accepts or sends to be repaired.
inline constexpr int kPatch = 8;

/// Sizes and tile counts are 32-bit in the kernels, as TMA's coordinates are.
inline constexpr int64_t kMaxSize = (int64_t{1} << 31) - 1024;

/// Packing leaves a table for each panel and slice, with a row of `tile_columns` floats for each of
/// these: the column's inverse scale, its ColumnRisk, and the epilogue's term.
enum TableRow : uint8_t { kInverseScales, kScaledLargest, kFaintErrors, kColumnTerms, kTableRows };

struct Plan {
  Shape shape;
  int tile_columns = kWideTile;
  int row_tiles = 0;  ///< Units down one result.
  int column_tiles = 0;
  int chunks = 0;
  int slice_chunks = 0;
  int slices = 1;
  int patches_per_tile = 0;  ///< That a block repairs in the time of one whole tile.
  /// The scratch holds packed `b`, then these.
  int64_t table_offset = 0;
  int64_t flags_offset = 0;  ///< A word for each row of patches in each unit, a bit for each patch.
  int64_t alarm_offset = 0;  ///< A word that says whether any flag is set.
  int64_t partials_offset = 0;  ///< The sums of each slice but the first.
  int64_t scratch_bytes = 0;
  double microseconds = 0;

  constexpr int64_t units() const {
    return int64_t{row_tiles} * column_tiles * slices * shape.batch.count();
  }
  /// A panel is the `tile_columns` columns of one b that a unit needs.
  constexpr int64_t panels() const { return int64_t{column_tiles} * shape.b_batch.count(); }
};

Plan lay_out(const Shape& shape, const Gpu& gpu, int tile_columns, int64_t slices);

/// The fastest plan that keeps the error bound and needs no more scratch than this.
std::optional<Plan> best_plan(const Shape& shape, const Gpu& gpu, double max_scratch_bytes);

}  // namespace hotops::ops::split
