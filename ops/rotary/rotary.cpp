#include "ops/rotary/rotary.h"

#include <c10/core/DeviceGuard.h>

#include "ops/common/device.h"
#include "ops/common/results.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/rotary/cpu/rotary.h"
#include "ops/rotary/route.h"
#include "ops/rotary/stock.h"
#if HOTOPS_WITH_CUDA
#include "ops/rotary/cuda/rotary.h"
#endif

namespace hotops::ops::rotary {
namespace {

Input input_on(c10::Device device, const at::Tensor& tensor) {
  if (!is_plain(tensor) || tensor.device() != device) return {};
  return {kernel_dtype(tensor.scalar_type()), tensor.sizes(), tensor.strides()};
}

void launch(const Problem& problem, c10::Device device) {
  if (device.is_cpu()) {
    HOTOPS_ROUTE(routes::kCpu);
    cpu::rotary(problem);
  } else {
#if HOTOPS_WITH_CUDA
    HOTOPS_ROUTE(routes::kCuda);
    const c10::DeviceGuard on_device(device);
    check_launch(cuda::rotary(problem, current_stream(device)), routes::kCuda);
#endif
  }
}

at::Tensor run(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin,
               bool is_backward) {
  const c10::Device device = x.device();
  std::optional<Plan> plan = choose_route({.max_size = max_size_on(device),
                                           .x = input_on(device, x),
                                           .cos = input_on(device, cos),
                                           .sin = input_on(device, sin)});
  if (!plan) {
    HOTOPS_STOCK_ROUTE(routes::kStock, stock_reason({&x, &cos, &sin}));
    return is_backward ? stock::rotary_backward(x, cos, sin) : stock::rotary(x, cos, sin);
  }
  at::Tensor result = empty_result(x.sizes(), plan->strides, x);
  Problem& problem = plan->problem;
  problem.is_backward = is_backward;
  problem.x.data = x.const_data_ptr();
  problem.cos.data = cos.const_data_ptr();
  problem.sin.data = sin.const_data_ptr();
  problem.result = result.mutable_data_ptr();
  launch(problem, device);
  return result;
}

}  // namespace

at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  return run(x, cos, sin, /*is_backward=*/false);
}

at::Tensor rotary_backward(const at::Tensor& grad, const at::Tensor& cos, const at::Tensor& sin) {
  return run(grad, cos, sin, /*is_backward=*/true);
}

}  // namespace hotops::ops::rotary
