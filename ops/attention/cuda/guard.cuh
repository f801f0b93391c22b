// The guard: how far splitting can have moved a result, and whether that may stand.
//
// A tile shares one scale, and we call its inverse the tile's *unit*. Every element is below 2^16
// units, and a faint one (ops/split/arithmetic/fp16.cuh) is off by up to 2^-25 units. So each term
// of a product can suffer a *harm* of 2^-9 times both units. A result stands if its harm is small
// beside a *witness*, a number whose rounding FP32 itself could not avoid.
#pragma once

#include <cmath>

#include "ops/common/cuda/warp.cuh"
#include "ops/split/arithmetic/fp16.cuh"
#include "ops/split/arithmetic/guard.cuh"

namespace hotops::ops::attention::cuda {

/// The scores may have half of the harm that is allowed, and the weighted sum the other half.
inline constexpr float kHarmAllowed = split::kHarmAllowed / 2;

/// 0 for nothing but zeros. Infinite, so that no witness outweighs the harm, where a product of
/// several such numbers might overflow.
__device__ inline float unit_of(float largest) {
  if (largest > 0x1p48F) return INFINITY;
  return largest == 0 ? 0 : split::Scale(largest).inverse;
}

/// For a sum of `terms` products. The floor stands for a product of units that underflows.
/// Zeros that meet an infinite unit give NaN, which is refused too.
__device__ inline float harm_of(float unit, float other_unit, int terms) {
  const float both = unit * other_unit;
  const float least = fminf(unit, other_unit) > 0 ? 0x1p-108F : 0;
  return (both < least ? least : both) * (static_cast<float>(terms) * 0x1p16F * split::kFaintError);
}

/// An error in a score is a relative error in its weight. The witness is the row's shift,
/// which is about its top score.
__device__ inline bool refuses_scores(float harm, float shift) {
  return !(harm < kHarmAllowed * (2 + fabsf(shift)));
}

/// Among huge scores most rows have a single weight of 1, and all the error is in the few that are
/// *contested*. Its size is then a matter of luck, for us and for stock, and only FP64 is sure to
/// stay within a multiple of stock's. Far larger shifts come from masks.
__device__ inline bool is_huge(float shift) {
  return fabsf(shift) > 0x1p10F && fabsf(shift) < 0x1p24F;
}

__device__ inline bool is_contested(float inverse_total) {
  return inverse_total > 0 && inverse_total < 1 - 0x1p-14F;
}

/// The luck evens out where most rows are contested, as under a large offset that all keys share.
__device__ inline bool are_few(int contested, int rows) {
  constexpr int kFewest = 12;
  return contested < kFewest || contested < rows / 2;
}

/// The witness is the largest element in the row's result. One channel may outweigh all others and
/// cancel by chance, so a row may also lean on the largest in the warp's rows, up to a point.
__device__ inline bool refuses_sum(float harm, float largest, float nearby) {
  const float witness = fminf(fmaxf(largest, nearby / 8), 64 * largest);
  return harm > kHarmAllowed / 4 * witness;  // Each element of the row may be harmed.
}

/// The backward pass is judged by whole heads, since single rows of a gradient often cancel to 0.
/// Each warp adds up the squares for its rows.
struct alignas(16) Tally {
  double harm = 0;
  double witness = 0;

  __device__ void add(double row_harm, double row_witness) {
    harm += row_harm * row_harm;
    witness += row_witness * row_witness;
  }

  /// The sum over every `stride`-th lane of the warp.
  __device__ Tally over_lanes(int stride) const {
    Tally sum = *this;
#pragma unroll
    for (int lanes = stride; lanes < kWarpSize; lanes *= 2) {
      sum.harm += __shfl_xor_sync(kAllLanes, sum.harm, lanes);
      sum.witness += __shfl_xor_sync(kAllLanes, sum.witness, lanes);
    }
    return sum;
  }

  __device__ bool refuses() const {
    constexpr double kAllowed = split::kHarmAllowed;
    return !(harm <= kAllowed * kAllowed * witness) || isinf(witness);
  }
};

}  // namespace hotops::ops::attention::cuda
