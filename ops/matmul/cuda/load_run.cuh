#pragma once

#include <cstdint>
#include <cstring>

namespace hotops::ops::cuda {

/// Reads consecutive steps of K, 16 bytes at a time where it can. From `count` on they are zero.
template <int kSize>
__device__ void load_run(float (&values)[kSize], const float* first, int64_t stride,
                         int64_t count) {
  if (count >= kSize && stride == 1 && reinterpret_cast<uintptr_t>(first) % sizeof(float4) == 0) {
#pragma unroll
    for (int i = 0; i < kSize; i += 4) {
      const float4 quad = __ldg(reinterpret_cast<const float4*>(first + i));
      memcpy(values + i, &quad, sizeof(quad));
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) values[i] = i < count ? __ldg(first + i * stride) : 0.0F;
}

}  // namespace hotops::ops::cuda
