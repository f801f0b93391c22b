// The two kinds of product: held rows by streamed rows, which gives scores, and weights by streamed
// rows, which gives a weighted sum. Each is three fp16 products into a fresh accumulator, because
// the tensor cores truncate as they add.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/sweep.cuh"
#include "ops/split/sm90/three_products.cuh"

namespace hotops::ops::attention::cuda {

/// Which parts of its held tile a consumer keeps in registers. It parks the rest in shared memory,
/// whose bandwidth is scarce too.
enum class Kept : uint8_t { kBoth, kHi, kNeither };

template <int kSize, Kept kKept>
class HeldTile {
  using T = Tile<kSize>;
  static constexpr int kSteps = kSize / 16;
  static constexpr int kParkedBoxes = kKept == Kept::kBoth ? 0
                                      : kKept == Kept::kHi ? T::kPanels
                                                           : T::kBoxes;

 public:
  static constexpr int kParkedBytes = kParkedBoxes * kBoxBytes;

  /// Takes this warpgroup's tile out of `stage`, and releases that.
  template <class S>
  __device__ HeldTile(const Stage<S>& stage, uint32_t parking_offset)
      : unit(stage.unit(stage.warpgroup())), parked_(stage.parking() + parking_offset) {
    const uint32_t tile = stage.tile(stage.warpgroup());
    const RowHalf row = RowHalf::in(tile, 16);
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      if constexpr (kKept != Kept::kNeither) sm90::load_fragment(hi_[s], row.at(hi_at(s)));
      if constexpr (kKept == Kept::kBoth) sm90::load_fragment(lo_[s], row.at(lo_at(s)));
    }
    if constexpr (kKept != Kept::kBoth) park(tile);
    stage.release_after_loads();
    if constexpr (kKept != Kept::kBoth)
      sm90::wait_at_named_barrier<sm90::kWarpgroupSize>(kParkingBarrier + stage.warpgroup());
  }

  /// Starts held @ streamed.T. Whichever side is held, the terms are added in the same order, so
  /// the backward pass gets the very scores of the forward pass. With large scores, nothing else
  /// would give the same weights.
  template <bool kHoldsQueries>
  __device__ void start_scores(float (&scores)[kScores], uint32_t streamed) const {
    const uint64_t b = sm90::wgmma_descriptor(streamed);
    sm90::wgmma_begin();
    multiply<kHoldsQueries, !kHoldsQueries, false>(scores, b);
    multiply<!kHoldsQueries, kHoldsQueries, true>(scores, b);
    multiply<false, false, true>(scores, b);
    sm90::wgmma_commit();
  }

  float unit;

 private:
  static constexpr int hi_at(int step) { return T::hi(step / 4) + step % 4 * 32; }
  static constexpr int lo_at(int step) { return T::lo(step / 4) + step % 4 * 32; }

  /// With Kept::kHi, only the box of each panel that has its lo is parked.
  static constexpr int parked_at(int offset) {
    return kKept == Kept::kHi ? offset / (2 * kBoxBytes) * kBoxBytes + offset % kBoxBytes : offset;
  }

  /// Each warp copies its own rows.
  __device__ void park(uint32_t tile) const {
    const uint32_t mine =
        threadIdx.x / kWarpSize % 4 * kWarpRows * kRowBytes + threadIdx.x % kWarpSize * 16;
#pragma unroll
    for (int box = 0; box < kParkedBoxes; ++box) {
      const int from = kKept == Kept::kHi ? T::lo(box) / kBoxBytes : box;
      uint4 runs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        runs[i] = sm90::load_shared(tile + from * kBoxBytes + mine + i * kWarpSize * 16);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sm90::store_shared(parked_ + box * kBoxBytes + mine + i * kWarpSize * 16, runs[i]);
    }
  }

  template <bool kHeldLo, bool kStreamedLo, bool kAdd>
  __device__ void multiply(float (&scores)[kScores], uint64_t b) const {
    const auto streamed = [&](int s) { return b + (kStreamedLo ? lo_at(s) : hi_at(s)) / 16; };
    sm90::wgmma<kAdd>(scores, part<kHeldLo>(0), streamed(0));
#pragma unroll
    for (int s = 1; s < kSteps; ++s) sm90::wgmma<true>(scores, part<kHeldLo>(s), streamed(s));
  }

  /// Registers, or a descriptor.
  template <bool kLo>
  __device__ decltype(auto) part(int step) const {
    if constexpr (kKept == Kept::kBoth || (kKept == Kept::kHi && !kLo)) {
      return (kLo ? lo_ : hi_)[step];
    } else {
      return sm90::wgmma_descriptor(parked_) + parked_at(kLo ? lo_at(step) : hi_at(step)) / 16;
    }
  }

  uint32_t parked_;
  uint32_t hi_[kSteps][4];  // Those that are never written take no registers.
  uint32_t lo_[kSteps][4];
};

/// A tile of weights, split. The accumulator's layout is already that of a left operand.
struct Weights {
  __device__ void set(const float (&weights)[kScores], const split::Scale (&scales)[2]) {
#pragma unroll
    for (int i = 0; i < kScores; i += 2) {
      split::split_pair(weights[i], weights[i + 1], scales[row_of_item(i)],
                        parts.hi[i / 8][i / 2 % 4], parts.lo[i / 8][i / 2 % 4]);
    }
    pin(parts.hi);
    pin(parts.lo);
  }

  split::Fragments parts;
  float factors[2];  ///< From each row's product to its true value.
};

/// One panel of weights @ streamed.
template <int kSize, int kPanel>
class PanelSum {
 public:
  __device__ PanelSum(const Weights& weights, uint32_t streamed) {
    split::start_products<split::Parts::kTurnedHalves>(items_, weights.parts,
                                                       streamed + Tile<kSize>::hi(kPanel),
                                                       streamed + Tile<kSize>::lo(kPanel));
  }

  /// Waits for it, but not for `kPending` later products.
  template <int kPending = 0>
  __device__ void add_to(float (&sums)[kSize / 2], const Weights& weights) {
    split::await_products<kPending>(items_);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float& sum = sums[kPanel * kScores + i];
      sum = fmaf(items_[i], weights.factors[row_of_item(i)], sum);
    }
  }

 private:
  static constexpr int kCount = Tile<kSize>::width(kPanel) / 2;
  float items_[kCount];
};

/// sums += weights @ streamed.
template <int kSize>
__device__ void add_weighted(float (&sums)[kSize / 2], const Weights& weights, uint32_t streamed) {
  PanelSum<kSize, 0>(weights, streamed).add_to(sums, weights);
  if constexpr (Tile<kSize>::kPanels > 1) {
    pin(sums);  // Or both panels would be in registers at once.
    PanelSum<kSize, 1>(weights, streamed).add_to(sums, weights);
  }
}

}  // namespace hotops::ops::attention::cuda
