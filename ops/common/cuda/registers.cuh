// Hints that keep the compiler's use of registers in check.
#pragma once

#include <cstdint>

#include "ops/common/cuda/warp.cuh"

namespace hotops::ops {

/// Lane 0's value. It shows the compiler that branches on it keep the warp together, without which
/// a whole loop around them loses its uniform registers.
__device__ inline int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

/// Stops the compiler from moving a register's uses across this point: it cannot see that the
/// tensor cores read and write registers long after the instruction was issued.
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ inline void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

/// For a pointer, it keeps constant offsets from it inside the instructions that use them.
template <class T>
__device__ void pin(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

template <class T, int kSize>
__device__ void pin(T (&values)[kSize]) {
#pragma unroll
  for (T& value : values) pin(value);
}

}  // namespace hotops::ops
