#include "ops/norm/launch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <limits>

#include "ops/common/cpu/huge_pages.h"
#include "ops/common/device.h"
#include "ops/common/route.h"
#include "ops/norm/cpu/norm.h"
#include "ops/norm/route.h"
#if HOTOPS_WITH_CUDA
#include "ops/norm/cuda/norm.h"
#endif

namespace hotops::ops::norm {
namespace {

at::Tensor allocate(at::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device) {
  if (!device.is_cpu()) return at::empty(sizes, at::device(device).dtype(dtype));
  // Unlike at::empty, this does not fill the tensor when deterministic algorithms are on.
  at::Tensor tensor = at::detail::empty_cpu(sizes, dtype);
  ops::cpu::advise_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

}  // namespace

int64_t max_size_on(c10::Device device) {
#if HOTOPS_WITH_CUDA
  if (gpu_of(device).has_kernels) return cuda::kMaxSize;
#endif
  return device.is_cpu() ? std::numeric_limits<int64_t>::max() : 0;
}

at::Tensor empty_result(at::IntArrayRef sizes, const at::Tensor& like) {
  return allocate(sizes, like.scalar_type(), like.device());
}

void launch(const Forward& problem, c10::Device device) {
  if (device.is_cpu()) {
    HOTOPS_ROUTE(routes::kCpu);
    cpu::forward(problem);
  } else {
#if HOTOPS_WITH_CUDA
    HOTOPS_ROUTE(routes::kCuda);
    const c10::DeviceGuard on_device(device);
    check_launch(cuda::forward(problem, gpu_of(device), current_stream(device)), routes::kCuda);
#endif
  }
}

void launch(const Backward& problem, c10::Device device) {
  if (device.is_cpu()) {
    HOTOPS_ROUTE(routes::kCpu);
    const at::Tensor scratch = allocate({cpu::scratch_bytes(problem)}, c10::kByte, device);
    cpu::backward(problem, scratch.mutable_data_ptr());
  } else {
#if HOTOPS_WITH_CUDA
    HOTOPS_ROUTE(routes::kCuda);
    const c10::DeviceGuard on_device(device);
    const Gpu& gpu = gpu_of(device);
    const at::Tensor scratch = allocate({cuda::scratch_bytes(problem, gpu)}, c10::kByte, device);
    check_launch(cuda::backward(problem, gpu, scratch.mutable_data_ptr(), current_stream(device)),
                 routes::kCuda);
#endif
  }
}

}  // namespace hotops::ops::norm
