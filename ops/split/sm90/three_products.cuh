// The three tensor-core products that stand for one in FP32.
#pragma once

#include <cstdint>

#include "ops/common/cuda/registers.cuh"
#include "ops/common/cuda/sm90/wgmma.cuh"

namespace hotops::ops::split {

/// wgmma instructions along 128 bytes of K.
inline constexpr int kMmaSteps = 4;

/// A thread's share of `a` for those, as the tensor cores take it.
struct Fragments {
  uint32_t hi[kMmaSteps][4];
  uint32_t lo[kMmaSteps][4];
};

/// The small products go first, while the accumulator is small enough to keep their digits.
template <int kCount>
__device__ void start_products(float (&sums)[kCount], const Fragments& a, uint32_t b_hi_address,
                               uint32_t b_lo_address) {
  const uint64_t b_hi = sm90::wgmma_descriptor(b_hi_address);
  const uint64_t b_lo = b_hi + (b_lo_address - b_hi_address) / 16;
  constexpr int kStep = 128 / kMmaSteps / 16;
  sm90::wgmma_begin();
  sm90::wgmma<false>(sums, a.lo[0], b_hi);
#pragma unroll
  for (int s = 1; s < kMmaSteps; ++s) sm90::wgmma<true>(sums, a.lo[s], b_hi + s * kStep);
#pragma unroll
  for (int s = 0; s < kMmaSteps; ++s) sm90::wgmma<true>(sums, a.hi[s], b_lo + s * kStep);
#pragma unroll
  for (int s = 0; s < kMmaSteps; ++s) sm90::wgmma<true>(sums, a.hi[s], b_hi + s * kStep);
  sm90::wgmma_commit();
}

template <int kCount>
__device__ void await_products(float (&sums)[kCount]) {
  sm90::wgmma_wait();
  pin(sums);
}

}  // namespace hotops::ops::split
