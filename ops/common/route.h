// Which code serves a call.
#pragma once

#include <ATen/record_function.h>

namespace hotops::ops::routes {

inline constexpr char kScanCpu[] = "hotops::scan/cpu";
inline constexpr char kScanCuda[] = "hotops::scan/cuda";
/// Stock operators mask or convert first; the scan itself then takes one of the routes above.
inline constexpr char kScanConvert[] = "hotops::scan/convert";
inline constexpr char kScanStock[] = "hotops::scan/stock";
inline constexpr char kGateCpu[] = "hotops::gate/cpu";
inline constexpr char kGateCuda[] = "hotops::gate/cuda";
inline constexpr char kGateStock[] = "hotops::gate/stock";
inline constexpr char kMatmulHopper[] = "hotops::matmul/hopper";
inline constexpr char kMatmulStock[] = "hotops::matmul/stock";

}  // namespace hotops::ops::routes

/// Shows the rest of the scope in the PyTorch profiler under a route's name.
#define HOTOPS_ROUTE(name) RECORD_FUNCTION(::hotops::ops::routes::name, {})
