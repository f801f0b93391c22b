#pragma once

namespace hotops::ops::attention::routes {

inline constexpr char kHopper[] = "hotops::attention/hopper";
inline constexpr char kStock[] = "hotops::attention/stock";

}  // namespace hotops::ops::attention::routes
