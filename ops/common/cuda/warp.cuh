// Small things that every kernel family needs.
#pragma once

#include <cstdint>

namespace hotops::ops::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace hotops::ops::cuda
