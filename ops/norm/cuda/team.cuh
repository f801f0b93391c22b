// A *team* is the threads that share a row: part of a warp for a narrow row, or several warps.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ops/common/cuda/warp.cuh"
#include "ops/common/integers.h"
#include "ops/norm/cuda/share.cuh"

namespace hotops::ops::norm::cuda {

/// The smallest team whose threads, with `packs_each` packs each, hold a row. Four threads cover
/// two whole sectors of memory at a time.
inline int64_t team_size(int64_t packs, int packs_each, bool is_ragged) {
  const int64_t needed =
      std::max<int64_t>(ceil_div(packs, packs_each), is_ragged ? kFewestRaggedThreads : 4);
  return needed <= kWarpSize ? std::bit_ceil<uint64_t>(needed) : round_up(needed, kWarpSize);
}

/// A block is blockDim.y teams of blockDim.x threads. Unless kManyLarge, a team of several warps
/// has its block to itself, since a barrier for each team would leave room for few blocks.
template <bool kManyLarge>
class Team {
 public:
  /// Adds up each of the values over the team, in a fixed order, and gives all threads the totals.
  template <int kCount>
  __device__ void add_up(float (&values)[kCount]) {
    static_assert(kCount <= kMaxCount);
    add_over_lanes(values, blockDim.x);
    if (blockDim.x <= kWarpSize) return;
    // Two buffers take turns, so that one barrier a round is enough.
    __shared__ float buffers[2][kMaxCount][kWarpSize];
    auto& of_warps = buffers[round_ ^= 1];
    const uint32_t warps = blockDim.x / kWarpSize;
    const uint32_t first = kManyLarge ? threadIdx.y * warps : 0;
    const uint32_t lane = threadIdx.x % kWarpSize;
    if (lane == 0) {
      for (int i = 0; i < kCount; ++i) of_warps[i][first + threadIdx.x / kWarpSize] = values[i];
    }
    meet();
    // Each run of `lanes` lanes adds up all the warps' sums for itself.
    const uint32_t lanes = 1U << (32 - __clz(warps - 1));
    const uint32_t warp = lane & (lanes - 1);
    for (int i = 0; i < kCount; ++i) values[i] = warp < warps ? of_warps[i][first + warp] : 0;
    add_over_lanes(values, lanes);
  }

 private:
  static constexpr int kMaxCount = 4;

  template <int kCount>
  __device__ static void add_over_lanes(float (&values)[kCount], uint32_t lanes) {
#pragma unroll
    for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance >= lanes) break;
      for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, distance);
    }
  }

  __device__ static void meet() {
    if constexpr (kManyLarge) {
      asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.y + 1), "r"(blockDim.x) : "memory");
    } else {
      __syncthreads();
    }
  }

  int round_ = 0;
};

}  // namespace hotops::ops::norm::cuda
