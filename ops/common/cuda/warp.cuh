#pragma once

namespace hotops::ops {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

}  // namespace hotops::ops
