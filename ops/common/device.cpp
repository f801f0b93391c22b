#include "ops/common/device.h"

#if HOTOPS_WITH_CUDA
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include <array>
#include <mutex>

#include "ops/common/cuda/probe.h"
#endif

namespace hotops::ops {

#if HOTOPS_WITH_CUDA
namespace {

Gpu examine(c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, device.index()));
    return value;
  };
  const bool has_kernels = runs_on_current_device();
  const bool hopper = attribute(cudaDevAttrComputeCapabilityMajor) == 9;
  return {.sm_count = attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .has_kernels = has_kernels,
          .has_hopper_kernels = HOTOPS_WITH_HOPPER && has_kernels && hopper};
}

}  // namespace

CUstream_st* current_stream(c10::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index());
}

void check_launch(int error, const char* route) {
  TORCH_CHECK(error == cudaSuccess, "CUDA error in ", route, ": ",
              cudaGetErrorString(static_cast<cudaError_t>(error)));
}
#endif

const Gpu& gpu_of([[maybe_unused]] c10::Device device) {
#if HOTOPS_WITH_CUDA
  if (device.is_cuda()) {
    static std::array<std::once_flag, C10_COMPILE_TIME_MAX_GPUS> examined;
    static std::array<Gpu, C10_COMPILE_TIME_MAX_GPUS> gpus;
    std::call_once(examined.at(device.index()), [&] { gpus[device.index()] = examine(device); });
    return gpus[device.index()];
  }
#endif
  static constexpr Gpu kNone;
  return kNone;
}

}  // namespace hotops::ops
