#pragma once

#include <cstdint>

namespace hotops::ops {

/// When to use our FP32 kernels for the tensor cores.
enum class TensorCores : uint8_t { kWhereFaster, kAlways, kNever };

/// What HOTOPS_TENSOR_CORES says now. Raises if that is not understood.
TensorCores tensor_cores_setting();

}  // namespace hotops::ops
