// FP32 as the sum of two fp16 numbers.
//
// Values that share a scale are brought to below 2^16 by a power of two and split into hi + lo.
// Then hi*hi + hi*lo + lo*hi gives a product to about 2^-22, in three fp16 tensor-core products.
//
// That holds unless an element is *faint*: not zero, but so far below its scale's largest that lo
// runs out of exponent. guard.cuh says when that matters.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "ops/common/cuda/pack.cuh"

namespace hotops::ops::split {

inline constexpr uint32_t kFaintOctaves = 5;  ///< Faint is below 2^-5, once scaled.

/// A power of two that brings `largest` as near to fp16's largest as it safely can, and as far as
/// FP32's exponents reach. Only the upper 16 bits of `largest` count.
struct Scale {
  __device__ explicit Scale(float largest) {
    const uint32_t rounded_up = __float_as_uint(largest) + (1U << 16);
    const uint32_t exponent = max(rounded_up & 0xFF * kOctave, (16 + kFaintOctaves) * kOctave);
    const uint32_t inverse_bits = exponent - 15 * kOctave;
    inverse = __uint_as_float(inverse_bits);
    factor = __uint_as_float(254 * kOctave - inverse_bits);
  }

  /// Orders numbers by magnitude. Zero comes last, and first if ranks are compared as signed.
  __device__ static uint32_t rank(float value) { return __float_as_uint(fabsf(value) - 0x1p-149F); }

  /// For the scale whose `inverse` this is. It works in integers, because ptxas 13.0 folds the bits
  /// of `inverse * 0x1p-5F` to zero.
  __device__ static bool is_faint(uint32_t value_rank, float inverse) {
    return value_rank < __float_as_uint(inverse) - kFaintOctaves * kOctave;
  }

  static constexpr uint32_t kOctave = 1U << 23;  ///< A factor of two, in the bits of a float.

  float factor;
  float inverse;
};

/// Splits two neighbours along K. NaN spreads as it should. Infinity leaves a NaN too, so the guard
/// refuses its row or column.
__device__ inline void split_pair(float first, float second, Scale scale, uint32_t& hi,
                                  uint32_t& lo) {
  first *= scale.factor;
  second *= scale.factor;
  const __half2 high = __floats2half2_rn(first, second);
  const __half2 low = __floats2half2_rn(first - __low2float(high), second - __high2float(high));
  hi = reinterpret<uint32_t>(high);
  lo = reinterpret<uint32_t>(low);
}

}  // namespace hotops::ops::split
