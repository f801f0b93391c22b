// The device that a call runs on. Only device.cpp knows torch's CUDA headers.
#pragma once

#include <c10/core/Device.h>

#include "ops/common/gpu.h"

struct CUstream_st;

namespace hotops::ops {

/// Any device but a GPU that this build has kernels for is described as having none.
const Gpu& gpu_of(c10::Device device);

/// The most rows, and the widest, that kernels over rows take on this device. 0 if it has none.
int64_t max_size_on(c10::Device device);

CUstream_st* current_stream(c10::Device device);

/// Raises if `error`, a cudaError_t from the launch of `route`, is one.
void check_launch(int error, const char* route);

}  // namespace hotops::ops
