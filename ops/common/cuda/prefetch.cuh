#pragma once

namespace hotops::ops {

/// What one prefetch brings.
inline constexpr int kLineBytes = 128;

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace hotops::ops
