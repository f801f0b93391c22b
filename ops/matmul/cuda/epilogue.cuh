// Finishes a warpgroup's rows of a tile in registers: guard, column scales, bias, activation,
// store.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/accumulator.cuh"
#include "ops/matmul/cuda/store.cuh"

namespace hotops::ops::matmul::cuda {

template <int kColumns>
class Epilogue {
  static constexpr int kGroups = kColumns / 16;

 public:
  using Table = float[kTableRows][kColumns];

  __device__ Epilogue(const MatmulArguments& args, Accumulator<kColumns>& accumulator,
                      const Tile& tile, int row_in_tile)
      : args_(args),
        acc_(accumulator),
        row_(tile.first_row + row_in_tile + threadIdx.x / kWarpSize % 4 * kWarpRows +
             threadIdx.x % kWarpSize / 4 * 2),
        quad_(threadIdx.x % 4 * 4),
        column_(tile.column_tile * kColumns),
        slice_(tile.slice) {}

  /// Flags the patches that faint elements may have harmed, or that infinity or overflow reached.
  __device__ void guard(const Table& table, uint32_t* flags) const {
    // The least that |a| @ |b| must be, per unit of b's largest and per unit of b's faint errors.
    float per_largest[2];
    float per_error[2];
    bool overflows = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float faint = acc_.faint[h] + __shfl_xor_sync(kAllLanes, acc_.faint[h], 1);
      faint += __shfl_xor_sync(kAllLanes, faint, 2);
      per_largest[h] = faint * (kFaintError / kHarmAllowed);
      const float top = ChunkRange::top_of(acc_.tops, h);
      per_error[h] = top * ((1 + 0x1p-7F) / kHarmAllowed);
      overflows |= isinf(top * (0x1p17F * kChunk * args_.plan.slice_chunks));
    }

    // Most groups of columns have no faint element, and most warps' rows have none.
    const uint32_t lane = threadIdx.x % kWarpSize;
    const float* const errors = table[kFaintErrors] + min(lane, kColumns / kPatch - 1) * kPatch;
    const float error = total(read(errors)) + total(read(errors + 4));
    const bool faint_rows = __any_sync(kAllLanes, per_largest[0] + per_largest[1] > 0);
    const uint32_t suspects = __ballot_sync(kAllLanes, faint_rows || error > 0);
    uint32_t refused = __ballot_sync(kAllLanes, isinf(error)) | (overflows ? kAllLanes : 0);
    for_each_suspect<0, kGroups>(suspects, [&](int group) {
      const Quad errors_b = read(table[kFaintErrors], group);
      const Quad largest_b = read(table[kScaledLargest], group);
      bool bad = false;
      for_each_in(group, [&](int i, int h, int c) {
        // Any partial sum is a lower bound. Both of these cancel by chance very rarely.
        const float witness =
            fmaxf(fabsf(acc_.sums[i]), fabsf(acc_.chunk_sums[i] * acc_.inverse_scale[h]));
        bad |= witness < fmaf(errors_b.at[c], per_error[h], per_largest[h] * largest_b.at[c]);
      });
      if (bad) refused |= 1U << (2 * group + quad_ / kPatch);
    });

    const int columns = min(static_cast<int>(args_.problem.n) - column_, kColumns);
    refused &= row_ < args_.problem.m ? (2U << (columns - 1) / kPatch) - 1 : 0;
    const bool upper = lane < kWarpSize / 2;
    const uint2 words{__reduce_or_sync(kAllLanes, upper ? refused : 0),
                      __reduce_or_sync(kAllLanes, upper ? 0 : refused)};
    if (lane != 0) return;
    *reinterpret_cast<uint2*>(flags + row_ % kBlockRows / kPatch) = words;
    if ((words.x | words.y) != 0) args_.alarm() = 1;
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
    WarpStore<kColumns>(args_, acc_.sums, uniform(row_), uniform(column_), uniform(slice_))
        .store(args_.fuses_epilogue() ? args_.problem.activation : Activation::kNone, buffer);
  }

 private:
  struct alignas(16) Quad {
    float at[4];
  };

  __device__ static Quad read(const float* first) { return *reinterpret_cast<const Quad*>(first); }
  __device__ Quad read(const float* table_row, int group) const {
    return read(table_row + 16 * group + quad_);
  }
  __device__ static float total(const Quad& quad) {
    return (quad.at[0] + quad.at[1]) + (quad.at[2] + quad.at[3]);
  }

  /// Calls function(group) where the mask has either of a group's two bits. Halving the range takes
  /// fewer jumps than a test of each, and every jump waits for its code.
  template <int kFirst, int kCount, class Function>
  __device__ static void for_each_suspect(uint32_t mask, const Function& function) {
    if ((mask & ((1U << 2 * kCount) - 1) << 2 * kFirst) == 0) return;
    if constexpr (kCount == 1) {
      function(kFirst);
    } else {
      for_each_suspect<kFirst, kCount / 2>(mask, function);
      for_each_suspect<kFirst + kCount / 2, kCount - kCount / 2>(mask, function);
    }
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
  int row_;     ///< The first of the thread's two.
  int quad_;    ///< Where the thread's columns start in each group.
  int column_;  ///< The tile's first.
  int slice_;
};

}  // namespace hotops::ops::matmul::cuda
