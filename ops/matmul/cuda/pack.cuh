// Packs b: scales each column, splits it into fp16 planes, and writes those in the order in which
// the tensor cores read shared memory, zero-padded to whole tiles.
//
// A cluster takes 16 columns of a slice, and its blocks share out K. They keep their part in
// registers while they agree on the scales through each other's shared memory. Only what a slice
// has beyond kMaxSliceChunks is read twice.
#pragma once

#include <cooperative_groups.h>

#include <cstdint>

#include "ops/matmul/cuda/arguments.cuh"
#include "ops/matmul/cuda/hopper.cuh"
#include "ops/matmul/cuda/load_runs.cuh"
#include "ops/matmul/cuda/split.cuh"

namespace hotops::ops::matmul::cuda {

inline constexpr int kPackColumns = 16;
inline constexpr int kPieceSteps = 8;  ///< Steps of K in 16 bytes of a plane: one thread's share.
inline constexpr int kPieces = kChunk / kPieceSteps;
inline constexpr int kPackChunks = 4;  ///< Chunks that a block's threads lie across.
inline constexpr int kHeldPieces = 4;
inline constexpr int kPackThreads = kPackColumns * kPieces * kPackChunks;
inline constexpr int kMaxPackCluster = 8;
static_assert(kMaxPackCluster * kPackChunks * kHeldPieces == kMaxSliceChunks);

/// wgmma gives a thread columns 2q and 2q + 1 of every 8. Packing column c into this place makes
/// those four neighbours in every 16, which it can store at once.
__device__ inline int packed_place(int c) {
  return (c & ~15) | (c & 2) << 2 | (c & 12) >> 1 | (c & 1);
}

/// The errors of faint elements are added up as integers, whose sum does not depend on the order.
inline constexpr float kTick = kFaintError / 256;

/// More than a faint element loses, which is its distance from a multiple of fp16's least number.
__device__ inline uint32_t error_in_ticks(float scaled) {
  const float steps = scaled / (2 * kFaintError);
  return __float2uint_rz(fabsf(steps - rintf(steps)) * (2 * kFaintError / kTick)) + 1;
}

/// Without kLong, a slice must fit in the cluster's registers.
template <bool kLong>
__global__ void __launch_bounds__(kPackThreads, 2)
    pack_kernel(const __grid_constant__ MatmulArguments args) {
  __shared__ uint32_t largest[kPackColumns];  // Magnitudes order as their bits do.
  __shared__ uint32_t agreed[kPackColumns];
  __shared__ uint32_t faint[kPackColumns];
  cudaTriggerProgrammaticLaunchCompletion();
  const auto cluster = cooperative_groups::this_cluster();
  const MatmulProblem& p = args.problem;
  const int thread = threadIdx.x;

  // Lanes run along whichever dim of b is the denser.
  const bool along_k = p.b.row_stride < p.b.column_stride;
  const int lane_column = (along_k ? thread / kPieces : thread) % kPackColumns;
  const int piece = (along_k ? thread : thread / kPackColumns) % kPieces;
  const int column = blockIdx.x * kPackColumns + lane_column;
  const int slice = blockIdx.z;
  const int skipped = blockIdx.y * kPackChunks + thread / (kPackColumns * kPieces);
  const int end_chunk = args.end_chunk(slice);
  const int end_step = column < p.n ? min(end_chunk * kChunk, static_cast<int>(p.k)) : 0;
  const int stride = gridDim.y * kPackChunks;
  const int batches = kLong ? (args.plan.slice_chunks - 1) / (stride * kHeldPieces) + 1 : 1;
  const auto chunk_of = [&](int batch, int held) {
    return args.first_chunk(slice) + skipped + (batch * kHeldPieces + held) * stride;
  };
  float runs[2 * kHeldPieces][4];
  const auto load = [&](int batch) {
    const int64_t step = int64_t{chunk_of(batch, 0)} * kChunk + piece * kPieceSteps;
    const float* first = &p.b(step, column);
    int left = static_cast<int>(max(end_step - step, int64_t{0}));
    load_runs(runs, has_vector_runs(p.b.transposed(), p.k), p.b.row_stride, [&](int n) {
      const Run run{first, left};
      const int further = n % 2 == 0 ? 4 : stride * kChunk - 4;
      first += further * p.b.row_stride;
      left -= further;
      return run;
    });
  };
  const auto for_each_value = [&](const auto& function) {
#pragma unroll
    for (int n = 0; n < kHeldPieces * kPieceSteps; ++n) function(runs[n / 4][n % 4]);
  };

  if (thread < kPackColumns) largest[thread] = agreed[thread] = faint[thread] = 0;
  __syncthreads();
  float mine = 0;
  int batch = batches;
#pragma unroll 1
  do {
    load(--batch);
    for_each_value([&](float value) { mine = fmaxf(mine, fabsf(value)); });
  } while (batch > 0);
  atomicMax(&largest[lane_column], __float_as_uint(mine));
  cluster.sync();
  if (thread < kPackColumns * gridDim.y) {
    const int c = thread % kPackColumns;
    atomicMax(&agreed[c], *cluster.map_shared_rank(&largest[c], thread / kPackColumns));
  }
  __syncthreads();

  const Scale scale(__uint_as_float(agreed[lane_column]));
  const int tile = column / args.plan.tile_columns;
  const int tile_column = column % args.plan.tile_columns;
  const int place = packed_place(tile_column);
  const int offset = place * kPackedRowBytes + (piece ^ place % 8) * 16;
  uint32_t faint_error = 0;
#pragma unroll 1
  while (true) {
    uint32_t faintest = ~0U;
    for_each_value([&](float value) { faintest = min(faintest, Scale::rank(value)); });
    if (Scale::is_faint(faintest, scale.inverse)) {
      for_each_value([&](float value) {
        pin(value);  // Or the ranks above would be kept in registers for this rare path.
        if (Scale::is_faint(Scale::rank(value), scale.inverse))
          faint_error += error_in_ticks(value * scale.factor);
      });
    }
    const bool last = batch + 1 == batches;
    if (last) {  // Before the stores, or the barrier would wait for them.
      if (faint_error > 0) atomicAdd(cluster.map_shared_rank(&faint[lane_column], 0), faint_error);
      ptx::barrier_cluster_arrive();
    }
#pragma unroll
    for (int held = 0; held < kHeldPieces; ++held) {
      if (chunk_of(batch, held) >= end_chunk) continue;
      uint32_t hi[4];
      uint32_t lo[4];
      for (int i = 0; i < 4; ++i) {
        const float* const pair = &runs[2 * held + i / 2][i % 2 * 2];
        split(pair[0], pair[1], scale, hi[i], lo[i]);
      }
      char* const out = args.packed(tile, chunk_of(batch, held)) + offset;
      *reinterpret_cast<uint4*>(out) = {hi[0], hi[1], hi[2], hi[3]};
      *reinterpret_cast<uint4*>(out + args.plan.tile_columns * kPackedRowBytes) = {lo[0], lo[1],
                                                                                   lo[2], lo[3]};
    }
    if (last) break;
    load(++batch);
  }
  ptx::barrier_cluster_wait();

  if (skipped == 0 && piece == 0) {
    if (slice == 0 && column == 0) args.alarm() = 0;
    float* const entry = args.table(slice, tile) + tile_column;
    const bool has_bias = args.fuses_epilogue() && p.bias.row_stride == 0 && column < p.n;
    const float top = __uint_as_float(agreed[lane_column]);
    entry[kInverseScales * args.plan.tile_columns] = scale.inverse;
    entry[kScaledLargest * args.plan.tile_columns] = top * scale.factor;
    entry[kFaintErrors * args.plan.tile_columns] =
        isinf(top) ? top : __uint2float_ru(faint[lane_column]) * kTick;
    entry[kBiases * args.plan.tile_columns] = has_bias ? args.bias(0, column) : 0.0F;
  }
}

}  // namespace hotops::ops::matmul::cuda
