// How a product is laid on a Hopper GPU, and how long that should take. Plain arithmetic, so it is
// tested without a GPU.
//
// One operand, `a`, streams through the tensor cores straight from where it lies. The other, `b`,
// is packed into scratch first. A cluster of two blocks computes 256 rows by `tile_columns` of the
// result over one slice of K.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/common/gpu.h"
#include "ops/matmul/problem.h"

namespace hotops::ops::matmul::cuda {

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

/// What the epilogue needs to know of each column, in rows of `tile_columns` floats for each tile
/// and slice.
enum TableRow : uint8_t { kInverseScales, kScaledLargest, kFaintErrors, kBiases, kTableRows };

struct MatmulPlan {
  bool transposed = false;  ///< Run `problem.transposed()`. All else here is in those terms.
  bool copies_a = false;    ///< TMA cannot read `a` in place, and needs an aligned copy.
  int tile_columns = kWideTile;
  int row_tiles = 0;
  int column_tiles = 0;
  int chunks = 0;
  int slice_chunks = 0;
  int slices = 1;
  int patches_per_tile = 0;  ///< That a block repairs in the time of one whole tile.
  /// The scratch holds packed `b`, then these.
  int64_t table_offset = 0;
  int64_t flags_offset = 0;  ///< A word for each row of patches in each unit, a bit for each patch.
  int64_t alarm_offset = 0;  ///< A word that says whether any flag is set.
  int64_t partials_offset = 0;
  int64_t scratch_bytes = 0;
  double microseconds = 0;

  /// A unit is one cluster's tile over one slice.
  constexpr int64_t units() const { return int64_t{row_tiles} * column_tiles * slices; }
};

/// Whether a matrix has an aligned start and aligned, separate rows that are contiguous.
bool tma_reads_by_rows(const Matrix<const float>& matrix, int64_t columns);

MatmulPlan lay_out(const MatmulProblem& problem, const Gpu& gpu, bool transposed, int tile_columns,
                   int64_t slices);

/// The fastest plan that keeps the error bound and whose scratch is at most twice the operands.
/// With `gathers_a`, the time and memory of a copy that makes `a` count too.
std::optional<MatmulPlan> plan_matmul(const MatmulProblem& problem, const Gpu& gpu, bool gathers_a);

/// A time that cuBLAS does not beat.
double stock_microseconds(const MatmulProblem& problem);

}  // namespace hotops::ops::matmul::cuda
