// Writes a warp's 16 rows of a patch to the result. Aligned results go straight from the registers.
// Others pass through shared memory, so that each store still covers one run of neighbours.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/accumulator.cuh"

namespace hotops::ops::cuda {

/// 8 rows of 32 columns, or 16 columns of 16 rows, with padding against bank conflicts.
union alignas(16) WarpBuffer {
  float rows[8][36];
  float columns[16][20];
};

class WarpStore {
  static constexpr int kGroups = kPatch / 16;

 public:
  /// A thread's share of a patch, in the order of `sum_index`.
  using Sums = float[kPatch / 2];

  /// For the rows from `row` on, and the patches from `column` on.
  __device__ WarpStore(const MatmulArguments& args, int row, int column, int slice,
                       WarpBuffer& buffer)
      : out_(args.problem.c),
        buffer_(buffer),
        by_rows_(args.problem.c_by_rows()),
        rows_(static_cast<int>(args.problem.m) - row),
        columns_(static_cast<int>(args.problem.n) - column) {
    out_.data = args.partial(slice);
    out_.data = &out_(row, column);
  }

  __device__ void store(const Sums& sums, int first) const {
    if (by_rows_) {
      out_.row_stride % 4 == 0 ? aligned_rows(sums, first) : unaligned_rows(sums, first);
    } else {
      out_.column_stride % 2 == 0 ? aligned_columns(sums, first) : unaligned_columns(sums, first);
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int g() { return lane() / 4; }
  __device__ static int q() { return lane() % 4; }

  __device__ static float4 quad(const Sums& sums, int group, int h) {
    const auto sum = [&](int c) { return sums[sum_index(group, h, c)]; };
    return {sum(0), sum(1), sum(2), sum(3)};
  }

  __device__ static float2 pair(const Sums& sums, int group, int c) {
    return {sums[sum_index(group, 0, c)], sums[sum_index(group, 1, c)]};
  }

  __device__ void aligned_rows(const Sums& sums, int first) const {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int row = 2 * g() + i % 2;
      const int column = first + i / 2 * 16 + 4 * q();
      if (row < rows_ && column < columns_)
        *reinterpret_cast<float4*>(&out_(row, 0) + column) = quad(sums, i / 2, i % 2);
    }
  }

  __device__ void aligned_columns(const Sums& sums, int first) const {
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      const int column = first + i / 4 * 16 + 4 * q() + i % 4;
      if (2 * g() < rows_ && column < columns_)
        *reinterpret_cast<float2*>(&out_(0, column) + 2 * g()) = pair(sums, i / 4, i % 4);
    }
  }

  __device__ void unaligned_rows(const Sums& sums, int first) const {
    const int rows = first + lane() < columns_ ? rows_ : 0;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      __syncwarp();
      for (int group = 0; group < kGroups; ++group)
        *reinterpret_cast<float4*>(&buffer_.rows[g()][16 * group + 4 * q()]) = quad(sums, group, h);
      __syncwarp();
      float* to = &out_(h, 0) + first + lane();
#pragma unroll
      for (int i = 0; i < 8; ++i, to += 2 * out_.row_stride) {
        if (2 * i + h < rows) *to = buffer_.rows[i][lane()];
      }
    }
  }

  __device__ void unaligned_columns(const Sums& sums, int first) const {
    const int row = lane() % 16;
    const int odd = lane() / 16;
    const int columns = row < rows_ ? columns_ - first - odd : 0;
    float* to = &out_(0, first + odd) + row;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      __syncwarp();
      for (int c = 0; c < 4; ++c)
        *reinterpret_cast<float2*>(&buffer_.columns[4 * q() + c][2 * g()]) = pair(sums, group, c);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 16; i += 2, to += 2 * out_.column_stride) {
        if (16 * group + i < columns) *to = buffer_.columns[i + odd][row];
      }
    }
  }

  Matrix<float> out_;  ///< From the warp's first row and column on.
  WarpBuffer& buffer_;
  bool by_rows_;
  int rows_;  ///< That the result has from there.
  int columns_;
};

}  // namespace hotops::ops::cuda
