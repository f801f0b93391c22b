#include "ops/split/plan.h"

#include <algorithm>

#include "ops/common/integers.h"

namespace hotops::ops::split {
namespace {

// The cost model, in microseconds and bytes per microsecond. It is fitted on an H200, with the
// memory rates lowered to suit an H100 too. Other devices scale it by their Rates.
constexpr double kLaunches = 9;
constexpr double kWideChunk = 1.72;
constexpr double kNarrowChunk = 1.36;
constexpr double kSlimChunk = 0.95;
/// The share of their peak at which the tensor cores run where they are the limit.
constexpr double kTensorEfficiency = 0.9;
/// The same for the portable kernel and mma.sync's peak, and what a unit takes to start.
constexpr double kPortableEfficiency = 0.6;
constexpr double kPortableStart = 3;
constexpr double kEpiloguePerColumn = 0.021;
/// Arithmetic and memory do not quite hide each other. Of two plans that memory limits alike, this
/// picks the one with less arithmetic.
constexpr double kExposed = 0.01;
constexpr double kReduceLaunch = 3;
constexpr double kStreamRate = 2.6e6;
constexpr double kPackRate = 1.3e6;
constexpr double kPackRatePerColumn = 8e3;
constexpr double kRepairTileStart = 0.035;  // Both per column.
constexpr double kRepairTileChunk = 0.02;
constexpr double kRepairPatchStart = 0.3;
constexpr double kRepairPatchChunk = 0.1;

/// Slices of a last wave have at least so many chunks on average. With one alone, the guard has a
/// single witness (arithmetic/guard.cuh), and refuses far more.
constexpr int kLastWaveChunks = 2;

constexpr int kScratchAlignment = 256;
/// The element-wise error bound is promised up to this K.
constexpr int64_t kMaxBoundedK = 16384;

/// The time that one SM needs for a chunk of this many results, on a GPU of `teraflops` in all.
double chunk_at_rate(double results, double teraflops, const Gpu& gpu) {
  return 2 * results * kChunk * gpu.sm_count / (teraflops * 1e6 * kTensorEfficiency);
}

/// The same for the three fp16 products of a tile.
double tensor_chunk(const Plan& plan, const Gpu& gpu) {
  if (plan.is_portable)  // There, an SM has both tiles of a unit.
    return 2.0 * kClusterRows * plan.tile_columns * kChunk * gpu.sm_count /
           (portable_teraflops(gpu) * 1e6);
  return 3 * chunk_at_rate(kBlockRows * plan.tile_columns, gpu.rates.fp16, gpu);
}

/// A wave is one unit for each cluster that the GPU holds, or for each SM.
int64_t wave_of(const Gpu& gpu) {
  return gpu.sm_count / (gpu.has_hopper_kernels ? kClusterBlocks : 1);
}

double estimate(const Plan& plan, const Gpu& gpu) {
  const Shape& s = plan.shape;
  const int64_t waves = ceil_div(plan.units, wave_of(gpu));
  const int64_t whole_waves = ceil_div(plan.whole_units, wave_of(gpu));
  const int64_t chunks = whole_waves * plan.chunks + (waves - whole_waves) * plan.slice_chunks;
  const double chunk = std::max(plan.tile_columns == kWideTile     ? kWideChunk
                                : plan.tile_columns == kNarrowTile ? kNarrowChunk
                                                                   : kSlimChunk,
                                tensor_chunk(plan, gpu));
  const double compute = static_cast<double>(chunks) * chunk +
                         static_cast<double>(waves) * (plan.tile_columns * kEpiloguePerColumn +
                                                       (plan.is_portable ? kPortableStart : 0));

  const double stream_rate = kStreamRate * gpu.rates.relative_memory();
  const double a_bytes = 4.0 * s.a_share * s.batch.count() * static_cast<double>(s.m * s.k);
  const double result_bytes = 4 * static_cast<double>(s.results());
  const double sliced_bytes = 4 * static_cast<double>(plan.sliced_results());
  const double memory = (a_bytes + result_bytes + sliced_bytes * (plan.slices - 1)) / stream_rate;
  const double pack_rate = std::min(kPackRate * gpu.rates.relative_memory(),
                                    kPackRatePerColumn * static_cast<double>(plan.panels()) *
                                        plan.tile_columns * plan.packed_slices());
  const double pack = static_cast<double>(plan.table_offset) / pack_rate;
  const double reduce =
      plan.slices > 1 ? kReduceLaunch + sliced_bytes * (plan.slices + 1) / stream_rate : 0;
  return kLaunches + std::max(compute, memory) + kExposed * std::min(compute, memory) + pack +
         reduce;
}

int patches_per_tile(const Plan& plan, const Gpu& gpu) {
  // TF32 runs at half the rate of fp16.
  const double tile_chunk =
      std::max(plan.tile_columns * kRepairTileChunk, 2 * tensor_chunk(plan, gpu));
  const double patch_chunk =
      std::max(kRepairPatchChunk, chunk_at_rate(kPatch * kPatch, gpu.rates.fp64, gpu));
  return static_cast<int>(
      (plan.tile_columns * kRepairTileStart + plan.longest_unit() * tile_chunk) /
      (kRepairPatchStart + plan.longest_unit() * patch_chunk));
}

/// Sizes beyond any memory are still possible, since an expanded operand takes none.
bool is_too_large(const Shape& s) {
  constexpr int64_t kMaxElements = int64_t{1} << 44;
  return std::max({s.m, s.n, s.k}) > kMaxSize ||
         std::max({s.m * s.n, s.m * s.k, s.k * s.n}) > kMaxElements / s.batch.count();
}

}  // namespace

double portable_teraflops(const Gpu& gpu) {
  return gpu.rates.fp16 * gpu.rates.mma_share * kPortableEfficiency / 3;
}

Plan lay_out(const Shape& shape, const Gpu& gpu, int tile_columns, int64_t slices,
             int64_t whole_row_tiles) {
  Plan plan{.shape = shape, .is_portable = !gpu.has_hopper_kernels, .tile_columns = tile_columns};
  plan.row_tiles = static_cast<int>(ceil_div(shape.m, kClusterRows));
  plan.column_tiles = static_cast<int>(ceil_div(shape.n, tile_columns));
  plan.chunks = static_cast<int>(ceil_div(shape.k, kChunk));
  plan.slice_chunks = static_cast<int>(ceil_div(plan.chunks, slices));
  plan.slices = static_cast<int>(ceil_div(plan.chunks, plan.slice_chunks));
  plan.whole_row_tiles = plan.slices == 1 ? plan.row_tiles : static_cast<int>(whole_row_tiles);
  plan.whole_units = plan.units_in(plan.whole_row_tiles);
  plan.units_per_slice = plan.units_in(plan.row_tiles - plan.whole_row_tiles);
  plan.units = plan.whole_units + plan.units_per_slice * plan.slices;
  const int64_t whole_planes = int64_t{plan.whole_row_tiles} * kClusterRows / shape.plane;
  plan.whole_results = whole_planes * shape.plane * shape.n / 4 * 4;
  plan.patches_per_tile = patches_per_tile(plan, gpu);

  const int64_t columns = plan.panels() * tile_columns;
  plan.table_offset = columns * plan.chunks * kChunk * 4;
  plan.flags_offset = plan.table_offset + columns * plan.packed_slices() * kTableRows * 4;
  plan.alarm_offset = plan.flags_offset + plan.units * (kClusterRows / kPatch) * 4;
  plan.partials_offset = round_up(plan.alarm_offset + 4, kScratchAlignment);
  plan.scratch_bytes =
      plan.partials_offset + (plan.slices - 1) * round_up(plan.sliced_results(), 4) * 4;
  plan.microseconds = estimate(plan, gpu);
  return plan;
}

std::optional<Plan> best_plan(const Shape& shape, const Gpu& gpu, const Demands& demands) {
  if (is_too_large(shape)) return std::nullopt;
  const int64_t chunks = ceil_div(shape.k, kChunk);
  // Past the promised K, slices grow with its square root: the two levels of additions stay even.
  const int most_chunks = gpu.has_hopper_kernels ? kMaxSliceChunks : kMaxPortableSliceChunks;
  const int64_t most_slices = gpu.has_hopper_kernels ? kMaxSize : kMaxPortableSliceChunks;
  int64_t fewest = ceil_div(std::min(shape.k, kMaxBoundedK), int64_t{kChunk} * most_chunks);
  while (fewest * fewest * most_chunks < chunks) ++fewest;

  std::optional<Plan> best;
  const auto consider = [&](const Plan& plan) {
    // A gated result has no room for the first slice's sums.
    const bool fits = static_cast<double>(plan.scratch_bytes) <= demands.max_scratch_bytes &&
                      plan.units * kClusterBlocks <= kMaxSize &&
                      (plan.slices == 1 || !demands.seams.is_gated);
    if (fits && (!best || plan.microseconds < best->microseconds)) best = plan;
  };
  for (const int tile_columns : demands.tiles) {
    if (!demands.seams.fit(tile_columns)) continue;
    if (!gpu.has_hopper_kernels && tile_columns != kNarrowTile) continue;
    const Plan plain = lay_out(shape, gpu, tile_columns, fewest);
    consider(plain);
    // Slicing pays only by filling a wave, so try the most slices that fit in each of the first
    // few.
    const int64_t tiles = plain.units_in(plain.row_tiles);
    for (int waves = 1; waves <= 4; ++waves) {
      const int64_t slices = std::min(waves * wave_of(gpu) / tiles, most_slices);
      if (slices > fewest) consider(lay_out(shape, gpu, tile_columns, slices));
    }
    // Or fill a last wave that is mostly empty, by slicing only the rows that reach into it.
    if (fewest > 1 || !demands.by_rows || shape.batch.count() > 1) continue;
    const int64_t in_full_waves = tiles / wave_of(gpu) * wave_of(gpu);
    const int64_t whole_rows = in_full_waves / plain.column_tiles;
    const int64_t whole = plain.units_in(whole_rows);
    if (whole == 0 || whole == tiles) continue;
    const int64_t slices = std::min(chunks / kLastWaveChunks,
                                    (in_full_waves + wave_of(gpu) - whole) / (tiles - whole));
    if (slices > 1) consider(lay_out(shape, gpu, tile_columns, slices, whole_rows));
  }
  return best;
}

}  // namespace hotops::ops::split
