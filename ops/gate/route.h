#pragma once

namespace hotops::ops::gate::routes {

inline constexpr char kCpu[] = "hotops::gate/cpu";
inline constexpr char kCuda[] = "hotops::gate/cuda";
inline constexpr char kStock[] = "hotops::gate/stock";

}  // namespace hotops::ops::gate::routes
