// Packs b: scales each column, splits it into fp16 planes, and writes those in the order in which
// the tensor cores read shared memory, zero-padded to whole tiles.
//
// A cluster takes 16 columns of a slice, and its blocks share out K. They read their part once to agree on the
// scales through each other's shared memory, and again, from cache, to split it.
#pragma once

#include <cooperative_groups.h>

#include <cstdint>

#include "ops/matmul/cuda/arguments.cuh"
#include "ops/matmul/cuda/load_runs.cuh"
#include "ops/matmul/cuda/split.cuh"

namespace hotops::ops::cuda {

inline constexpr int kPackColumns = 16;
inline constexpr int kPieceSteps = 8;  ///< Steps of K in 16 bytes of a plane: one thread's share.
inline constexpr int kPieces = kChunk / kPieceSteps;
inline constexpr int kPackChunks = 2;  ///< Chunks that a block works on at once.
inline constexpr int kPackThreads = kPackColumns * kPieces * kPackChunks;
inline constexpr int kMaxPackCluster = 8;

/// wgmma gives a thread columns 2q and 2q + 1 of every 8. Packing column c into this place makes
/// those four neighbours in every 16, which it can store at once.
__device__ inline int packed_place(int c) {
  return (c & ~15) | (c & 2) << 2 | (c & 12) >> 1 | (c & 1);
}

struct Piece {
  float runs[kPieceSteps / 4][4];

  __device__ Piece(const MatmulProblem& p, int step, int column) {
    const int count = column < p.n ? static_cast<int>(p.k) - step : 0;
    load_runs(runs, has_vector_runs(p.b.transposed(), p.k), p.b.row_stride,
              [&](int n) { return Run{&p.b(step + 4 * n, column), count - 4 * n}; });
  }

  __device__ float operator[](int step) const { return runs[step / 4][step % 4]; }
};

/// The errors of faint elements are added up as integers, whose sum does not depend on the order.
inline constexpr float kTick = kFaintError / 256;

/// More than a faint element loses, which is its distance from a multiple of fp16's least number.
__device__ inline uint32_t error_in_ticks(float scaled) {
  const float steps = scaled / (2 * kFaintError);
  return __float2uint_rz(fabsf(steps - rintf(steps)) * (2 * kFaintError / kTick)) + 1;
}

__global__ void __launch_bounds__(kPackThreads)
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
  const int first_chunk = args.first_chunk(slice) + skipped;
  const int end_chunk = args.end_chunk(slice);
  const int stride = gridDim.y * kPackChunks;
  const auto load = [&](int chunk) {
    return Piece(p, chunk * kChunk + piece * kPieceSteps, column);
  };

  if (thread < kPackColumns) largest[thread] = agreed[thread] = faint[thread] = 0;
  __syncthreads();
  float mine = 0;
#pragma unroll 2
  for (int chunk = first_chunk; chunk < end_chunk; chunk += stride) {
    const Piece in = load(chunk);
    for (int i = 0; i < kPieceSteps; ++i) mine = fmaxf(mine, fabsf(in[i]));
  }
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
#pragma unroll 2
  for (int chunk = first_chunk; chunk < end_chunk; chunk += stride) {
    const Piece in = load(chunk);
    uint32_t hi[4];
    uint32_t lo[4];
    for (int i = 0; i < 4; ++i) split(in[2 * i], in[2 * i + 1], scale, hi[i], lo[i]);
    for (int i = 0; i < kPieceSteps; ++i) {
      if (Scale::is_faint(Scale::rank(in[i]), scale.inverse))
        faint_error += error_in_ticks(in[i] * scale.factor);
    }
    char* const out = args.packed(tile, chunk) + offset;
    *reinterpret_cast<uint4*>(out) = {hi[0], hi[1], hi[2], hi[3]};
    *reinterpret_cast<uint4*>(out + args.plan.tile_columns * kPackedRowBytes) = {lo[0], lo[1],
                                                                                 lo[2], lo[3]};
  }
  if (faint_error > 0) atomicAdd(cluster.map_shared_rank(&faint[lane_column], 0), faint_error);
  cluster.sync();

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

}  // namespace hotops::ops::cuda
