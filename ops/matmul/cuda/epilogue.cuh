// Finishes a warpgroup's rows of a tile in registers: guard, column scales, bias, activation,
// store.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/accumulator.cuh"
#include "ops/matmul/cuda/activate.cuh"
#include "ops/matmul/cuda/store.cuh"

namespace hotops::ops::cuda {

template <int kColumns>
class Epilogue {
  static constexpr int kGroups = kColumns / 16;

 public:
  using Table = float[kTableRows][kColumns];

  __device__ Epilogue(const MatmulArguments& args, Accumulator<kColumns>& accumulator,
                      int first_row, int column_tile, int slice)
      : args_(args),
        acc_(accumulator),
        row_(first_row + threadIdx.x / kWarpSize % 4 * kWarpRows + threadIdx.x % kWarpSize / 4 * 2),
        quad_(threadIdx.x % 4 * 4),
        column_tile_(column_tile),
        slice_(slice) {}

  /// Flags the patches that hold a result which is not finite, or which faint elements may have
  /// harmed.
  __device__ void guard(const Table& table) const {
    // The least that |a| @ |b| must be: for a's faint elements per unit of b, and for each of b's.
    float for_row[2];
    float per_faint_b[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float faint = across_quad(acc_.faint[h], [](float x, float y) { return x + y; });
      for_row[h] = faint * (kFaintError / kHarmAllowed);
      per_faint_b[h] = acc_.largest[h] * (kFaintError / kHarmAllowed);
    }

    uint32_t refused = 0;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const Quad faint_b = read(table[kFaintCounts], group);
      float probe = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) probe = fmaf(acc_.sums[8 * group + i], 0, probe);
      bool bad = isnan(probe);
      if (for_row[0] + for_row[1] + faint_b.at[0] + faint_b.at[1] + faint_b.at[2] + faint_b.at[3] >
          0) {
        const Quad largest_b = read(table[kScaledLargest], group);
        for_each_in(group, [&](int i, int h, int c) {
          // Any partial sum is a lower bound. Both of these cancel by chance very rarely.
          const float witness =
              fmaxf(fabsf(acc_.sums[i]), fabsf(acc_.chunk_sums[i] * acc_.inverse_scale[h]));
          bad |= witness < fmaf(faint_b.at[c], per_faint_b[h], for_row[h] * largest_b.at[c]);
        });
      }
      if (bad) refused |= 1U << (group * 16 / kPatch);
    }
    refused = __reduce_or_sync(kAllLanes, refused);
    if (threadIdx.x % kWarpSize == 0) args_.flags(slice_, column_tile_, row_) = refused;
  }

  __device__ void scale_and_add_bias(const Table& table) const {
    if (args_.fuses_epilogue() && args_.problem.bias.row_stride != 0) {
      const float bias[] = {row_bias(0), row_bias(1)};
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const Quad scales = read(table[kInverseScales], group);
        for_each_in(group, [&](int i, int h, int c) {
          acc_.sums[i] = fmaf(acc_.sums[i], scales.at[c], bias[h]);
        });
      }
      return;
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const Quad scales = read(table[kInverseScales], group);
      const Quad bias = read(table[kBiases], group);
      for_each_in(group, [&](int i, int, int c) {
        acc_.sums[i] = fmaf(acc_.sums[i], scales.at[c], bias.at[c]);
      });
    }
  }

  __device__ void activate_and_store(WarpBuffer& buffer) const {
    if (args_.fuses_epilogue()) activate(acc_.sums, args_.problem.activation);
    WarpStore<kColumns>(args_, acc_.sums, row_ & -kWarpRows, column_tile_ * kColumns, slice_)
        .store(buffer);
  }

 private:
  struct alignas(16) Quad {
    float at[4];
  };

  __device__ Quad read(const float* table_row, int group) const {
    return *reinterpret_cast<const Quad*>(table_row + 16 * group + quad_);
  }

  /// Calls function(item, row, column of the quad).
  template <class Function>
  __device__ static void for_each_in(int group, const Function& function) {
#pragma unroll
    for (int i = 0; i < 8; ++i) function(sum_index(group, i / 4, i % 4), i / 4, i % 4);
  }

  __device__ float row_bias(int h) const {
    return row_ + h < args_.problem.m ? args_.bias(row_ + h, 0) : 0.0F;
  }

  const MatmulArguments& args_;
  Accumulator<kColumns>& acc_;
  int row_;   ///< The first of the thread's two.
  int quad_;  ///< Where the thread's columns start in each group.
  int column_tile_;
  int slice_;
};

}  // namespace hotops::ops::cuda
