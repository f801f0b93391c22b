// One warpgroup scales each tile and splits it into fp16 parts, in place. That saves a pass
// over k and v, which on short sequences would be a third of the call.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/guard.cuh"
#include "ops/attention/cuda/stages.cuh"

namespace hotops::ops::attention::cuda {

/// A thread's half of one row, as floats.
template <int kSize>
class RawRow {
 public:
  __device__ void load(uint32_t tile) {
#pragma unroll
    for (int panel = 0; panel < T::kPanels; ++panel) {
      const RowHalf row = RowHalf::in(tile, T::width(panel) == 64 ? kBoxBytes : 64);
#pragma unroll
      for (int i = 0; i < T::width(panel) / 8; ++i)
        runs_[8 * panel + i] =
            reinterpret<float4>(sm90::load_shared(row.at(T::hi(panel) + 16 * i)));
    }
  }

  /// The bits of the warp's largest magnitude. NaN is passed over: it spreads by itself.
  __device__ uint32_t largest() const {
    float parts[2] = {};
#pragma unroll
    for (const float4& run : runs_) {
      parts[0] = fmaxf(fmaxf(parts[0], fabsf(run.x)), fabsf(run.y));
      parts[1] = fmaxf(fmaxf(parts[1], fabsf(run.z)), fabsf(run.w));
    }
    return __float_as_uint(warp_max(fmaxf(parts[0], parts[1])));
  }

  __device__ void store_split(uint32_t tile, split::Scale scale) const {
#pragma unroll
    for (int panel = 0; panel < T::kPanels; ++panel) {
      const RowHalf row = RowHalf::in(tile, T::width(panel));
#pragma unroll
      for (int i = 0; i < T::width(panel) / 16; ++i) {
        const float4 first = runs_[8 * panel + 2 * i];
        const float4 second = runs_[8 * panel + 2 * i + 1];
        uint4 hi;
        uint4 lo;
        split::split_pair(first.x, first.y, scale, hi.x, lo.x);
        split::split_pair(first.z, first.w, scale, hi.y, lo.y);
        split::split_pair(second.x, second.y, scale, hi.z, lo.z);
        split::split_pair(second.z, second.w, scale, hi.w, lo.w);
        sm90::store_shared(row.at(T::hi(panel) + 16 * i), hi);
        sm90::store_shared(row.at(T::lo(panel) + 16 * i), lo);
      }
    }
  }

 private:
  using T = Tile<kSize>;
  float4 runs_[kSize / 8];
};

/// For a warpgroup. Converts two tiles that lie one after the other, and notes their units.
template <int kSize>
__device__ void convert_stage(uint32_t tiles, Header& header) {
  // As many tiles as fit into registers, so that they share the wait for the other warps.
  constexpr int kAtOnce = kSize <= 64 ? 2 : 1;
  const bool is_first_lane = threadIdx.x % kWarpSize == 0;
#pragma unroll 1
  for (int first = 0; first < 2; first += kAtOnce) {
    RawRow<kSize> rows[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) rows[i].load(tiles + (first + i) * Tile<kSize>::kBytes);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const uint32_t largest = rows[i].largest();
      if (is_first_lane) (&header.largest[first + i].x)[threadIdx.x / kWarpSize % 4] = largest;
    }
    sm90::wait_at_named_barrier<sm90::kWarpgroupSize>(kConverterBarrier);
    float largest[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const uint4 found = header.largest[first + i];
      largest[i] = __uint_as_float(max(max(found.x, found.y), max(found.z, found.w)));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      rows[i].store_split(tiles + (first + i) * Tile<kSize>::kBytes, split::Scale(largest[i]));
      if (threadIdx.x % sm90::kWarpgroupSize == 0) header.units.of[first + i] = unit_of(largest[i]);
    }
  }
}

template <class S>
__device__ void convert_stages(const Sweep& sweep) {
  Shared<S>& shared = Shared<S>::get();
  for (uint32_t turn = 0;; turn = shared.ring.next(turn)) {
    shared.ring.template await</*kDozes=*/true>(turn);
    Header& header = shared.header(turn);
    const auto content = static_cast<Content>(header.word);
    if (content == Content::kHeld || (content == Content::kStreamed && !sweep.packed))
      convert_stage<S::kSize>(shared.tile_address(turn, 0), header);
    shared.ring.pass_on(turn);
    if (content == Content::kEnd) return;
  }
}

}  // namespace hotops::ops::attention::cuda
