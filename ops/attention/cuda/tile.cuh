// How 64 rows of q, k or v lie in shared memory, and how a thread holds its part of a product.
//
// The copy engine brings a tile as boxes of 64 rows by 32 floats. The converter splits it in place,
// a panel of two boxes at a time:
//
//   as it arrives    | floats 0-31 | floats 32-63 |    a last box alone   |   floats 64-95    |
//   once split       |   hi 0-63   |   lo 0-63    |                       | hi 64-95 lo 64-95 |
//
// The tensor cores read that both ways round: along the head dim for scores, and along the rows for
// a weighted sum. So nothing is ever transposed.
#pragma once

#include <cstdint>

#include "ops/attention/problem.h"
#include "ops/common/cuda/sm90/ptx.cuh"
#include "ops/common/cuda/sm90/tensor_map.cuh"
#include "ops/common/cuda/warp.cuh"

namespace hotops::ops::attention::cuda {

inline constexpr int kRowBytes = sm90::kBoxWidth * 4;
inline constexpr int kBoxBytes = kTileRows * kRowBytes;
inline constexpr int kWarpRows = 16;

template <int kSize>
struct Tile {
  static constexpr int kBoxes = kSize / sm90::kBoxWidth;
  static constexpr int kBytes = kBoxes * kBoxBytes;
  static constexpr int kPanels = (kBoxes + 1) / 2;

  static constexpr int width(int panel) { return 2 * panel + 1 < kBoxes ? 64 : 32; }

  /// Where a panel's parts begin in a row, before the swizzle.
  static constexpr int hi(int panel) { return 2 * panel * kBoxBytes; }
  static constexpr int lo(int panel) { return hi(panel) + (width(panel) == 64 ? kBoxBytes : 64); }
};

/// For moving whole tiles: lane i of warp w looks after row 16w + i % 16, and one half of each
/// panel. Eight lanes then touch eight rows, which the swizzle keeps in different banks.
struct RowHalf {
  /// Where this row has what would lie at `offset` in row 0 without the swizzle.
  __device__ uint32_t at(uint32_t offset) const {
    return (start ^ offset % kRowBytes) + offset / kRowBytes * kRowBytes;
  }

  /// With `bytes` added for the lanes of the second half.
  __device__ static RowHalf in(uint32_t tile, uint32_t bytes) {
    const uint32_t row = threadIdx.x / kWarpSize % 4 * kWarpRows + threadIdx.x % kWarpRows;
    const RowHalf first{tile + row * kRowBytes + row % 8 * 16};
    return {first.at(threadIdx.x / kWarpRows % 2 * bytes)};
  }

  uint32_t start;
};

/// In a product's result, thread (g, t) = (lane / 4, lane % 4) of warp w holds two rows, 16w + g
/// and 16w + g + 8, and of each, two neighbours in every eight columns.
inline constexpr int kScores = kTileRows / 2;

constexpr int row_of_item(int item) { return item / 2 % 2; }
constexpr int column_of_item(int item) { return item / 4 * 8 + item % 2; }

__device__ inline int own_warpgroup() { return threadIdx.x / sm90::kWarpgroupSize; }

/// Within the block's 128.
__device__ inline int own_row(int h) {
  return threadIdx.x / kWarpSize * kWarpRows + threadIdx.x % kWarpSize / 4 + 8 * h;
}

/// To be added to `column_of_item`.
__device__ inline int own_column() { return threadIdx.x % 4 * 2; }

/// Over the four threads that share a row.
template <class T>
__device__ T row_max(T value) {
  value = max(value, __shfl_xor_sync(kAllLanes, value, 1));
  return max(value, __shfl_xor_sync(kAllLanes, value, 2));
}

template <class T>
__device__ T row_sum(T value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

/// For numbers that are not negative.
__device__ inline float warp_max(float value) {
  return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(value)));
}

/// NaN is passed over.
template <int kCount>
__device__ float largest_magnitude(const float (&items)[kCount], int h) {
  float largest[2] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (row_of_item(i) == h) largest[i % 2] = fmaxf(largest[i % 2], fabsf(items[i]));
  }
  return row_max(fmaxf(largest[0], largest[1]));
}

/// Writes `factor` times the thread's part of its row h, which has `size` columns.
template <int kCount>
__device__ void store_row(float* row, int size, const float (&items)[kCount], int h, float factor) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    const int column = column_of_item(i) + own_column();
    if (row_of_item(i) == h && column < size)
      *reinterpret_cast<float2*>(row + column) = {items[i] * factor, items[i + 1] * factor};
  }
}

}  // namespace hotops::ops::attention::cuda
