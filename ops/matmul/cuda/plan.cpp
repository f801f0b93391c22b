#include "ops/matmul/cuda/plan.h"

#include <algorithm>

#include "ops/common/integers.h"

namespace hotops::ops::matmul::cuda {
namespace {

// The cost model, in microseconds and bytes per microsecond. It is fitted on an H200, with the
// memory rates lowered to suit an H100 too.
constexpr double kLaunches = 9;
constexpr double kWideChunk = 1.72;
constexpr double kNarrowChunk = 1.36;
constexpr double kEpiloguePerColumn = 0.021;
constexpr double kExtraLaunch = 3;
constexpr double kStreamRate = 2.6e6;
constexpr double kCopyRate = 1.0e6;
constexpr double kPackRate = 1.3e6;
constexpr double kPackRatePerColumn = 8e3;
constexpr double kRepairTileStart = 0.035;  // Both per column.
constexpr double kRepairTileChunk = 0.02;
constexpr double kRepairPatchStart = 0.3;
constexpr double kRepairPatchChunk = 0.1;
constexpr double kStockLaunch = 4;
constexpr double kStockFlopRate = 50e6;
constexpr double kStockMemoryRate = 3.0e6;

constexpr int kScratchAlignment = 256;
/// Sizes and tile counts are 32-bit in the kernels, as TMA's coordinates are.
constexpr int64_t kMaxSize = (int64_t{1} << 31) - 1024;
/// The element-wise error bound is promised up to this K.
constexpr int64_t kMaxBoundedK = 16384;

double bytes_of(int64_t rows, int64_t columns) {
  return 4.0 * static_cast<double>(rows) * static_cast<double>(columns);
}

double estimate(const MatmulProblem& p, const MatmulPlan& plan, const Gpu& gpu) {
  const auto waves = static_cast<double>(ceil_div(plan.units(), gpu.sm_count / kClusterBlocks));
  const double chunk = plan.tile_columns == kWideTile ? kWideChunk : kNarrowChunk;
  const double compute =
      waves * (plan.slice_chunks * chunk + plan.tile_columns * kEpiloguePerColumn);
  const double memory = (bytes_of(p.m, p.k) + bytes_of(p.m, p.n) * plan.slices) / kStreamRate;
  const double pack_rate =
      std::min(kPackRate, kPackRatePerColumn * plan.column_tiles * plan.tile_columns * plan.slices);
  double time =
      kLaunches + std::max(compute, memory) + static_cast<double>(plan.table_offset) / pack_rate;
  if (plan.copies_a) time += kExtraLaunch + bytes_of(p.m, p.k) / kCopyRate;
  if (plan.slices > 1) time += kExtraLaunch + bytes_of(p.m, p.n) * (plan.slices + 1) / kStreamRate;
  return time;
}

bool fits(const MatmulProblem& problem, const MatmulPlan& plan, double gathered) {
  const double a = bytes_of(plan.transposed ? problem.n : problem.m, problem.k + 3);
  const double scratch = static_cast<double>(plan.scratch_bytes) + (plan.copies_a ? a : 0);
  return gathered + scratch <= 2 * bytes_of(problem.m + problem.n, problem.k) &&
         plan.units() * kClusterBlocks <= kMaxSize;
}

bool streams_in_place(const MatmulProblem& p) {
  return tma_reads_by_rows(p.a, p.k) || tma_reads_by_rows(p.a.transposed(), p.m);
}

}  // namespace

bool tma_reads_by_rows(const Matrix<const float>& matrix, int64_t columns) {
  return is_aligned(matrix.data, 16) && matrix.column_stride == 1 && matrix.row_stride % 4 == 0 &&
         matrix.row_stride >= columns;
}

MatmulPlan lay_out(const MatmulProblem& problem, const Gpu& gpu, bool transposed, int tile_columns,
                   int64_t slices) {
  const MatmulProblem p = transposed ? problem.transposed() : problem;
  MatmulPlan plan;
  plan.transposed = transposed;
  plan.copies_a = !streams_in_place(p);
  plan.tile_columns = tile_columns;
  plan.row_tiles = static_cast<int>(ceil_div(p.m, kClusterRows));
  plan.column_tiles = static_cast<int>(ceil_div(p.n, tile_columns));
  plan.chunks = static_cast<int>(ceil_div(p.k, kChunk));
  plan.slice_chunks = static_cast<int>(ceil_div(plan.chunks, slices));
  plan.slices = static_cast<int>(ceil_div(plan.chunks, plan.slice_chunks));

  plan.patches_per_tile =
      static_cast<int>(tile_columns * (kRepairTileStart + plan.slice_chunks * kRepairTileChunk) /
                       (kRepairPatchStart + plan.slice_chunks * kRepairPatchChunk));

  const int64_t columns = int64_t{plan.column_tiles} * tile_columns;
  plan.table_offset = columns * plan.chunks * kChunk * 4;
  plan.flags_offset = plan.table_offset + columns * plan.slices * kTableRows * 4;
  plan.alarm_offset = plan.flags_offset + plan.units() * (kClusterRows / kPatch) * 4;
  plan.partials_offset = round_up(plan.alarm_offset + 4, kScratchAlignment);
  plan.scratch_bytes = plan.partials_offset + (plan.slices - 1) * round_up(p.m * p.n, 4) * 4;
  plan.microseconds = estimate(p, plan, gpu);
  return plan;
}

std::optional<MatmulPlan> plan_matmul(const MatmulProblem& problem, const Gpu& gpu,
                                      bool gathers_a) {
  if (std::max({problem.m, problem.n, problem.k}) > kMaxSize) return std::nullopt;
  const int64_t chunks = ceil_div(problem.k, kChunk);
  // Past the promised K, slices grow with its square root: the two levels of additions stay even.
  int64_t fewest = ceil_div(std::min(problem.k, kMaxBoundedK), int64_t{kChunk} * kMaxSliceChunks);
  while (fewest * fewest * kMaxSliceChunks < chunks) ++fewest;

  const double gathered = gathers_a ? bytes_of(problem.m, problem.k) : 0;
  std::optional<MatmulPlan> best;
  for (const bool transposed : {false, true}) {
    // The larger operand is never packed if it can be read where it lies.
    const MatmulProblem other = transposed ? problem : problem.transposed();
    if (other.m > other.n && streams_in_place(other)) continue;
    for (const int tile_columns : {kWideTile, kNarrowTile}) {
      const MatmulPlan whole = lay_out(problem, gpu, transposed, tile_columns, fewest);
      const int64_t tiles = int64_t{whole.row_tiles} * whole.column_tiles;
      // Slicing pays only by filling a wave, so try the most slices that fit in each of the first
      // few.
      for (int waves = 0; waves <= 4; ++waves) {
        const int64_t slices = waves * (gpu.sm_count / kClusterBlocks) / tiles;
        if (waves > 0 && slices <= fewest) continue;
        const MatmulPlan plan =
            waves == 0 ? whole : lay_out(problem, gpu, transposed, tile_columns, slices);
        if (fits(problem, plan, gathered) && (!best || plan.microseconds < best->microseconds))
          best = plan;
      }
    }
  }
  if (best) best->microseconds += gathered / kCopyRate;
  return best;
}

double stock_microseconds(const MatmulProblem& p) {
  const double flops = bytes_of(p.m, p.n) / 2 * static_cast<double>(p.k);
  const double bytes = bytes_of(p.m + p.n, p.k) + bytes_of(p.m, p.n);
  return kStockLaunch + std::max(flops / kStockFlopRate, bytes / kStockMemoryRate);
}

}  // namespace hotops::ops::matmul::cuda
