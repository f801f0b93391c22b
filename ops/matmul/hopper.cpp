#include "ops/matmul/hopper.h"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include "ops/common/device.h"
#include "ops/common/integers.h"
#include "ops/common/route.h"
#include "ops/matmul/route.h"
#if HOTOPS_WITH_HOPPER
#include "ops/matmul/cuda/matmul.h"
#endif

namespace hotops::ops::matmul {
namespace {

/// A copy with aligned lines that keeps the denser dim contiguous, so that it transposes nothing.
at::Tensor aligned_copy(const at::Tensor& matrix) {
  const bool by_columns = matrix.stride(0) < matrix.stride(1);
  const at::Tensor lines = by_columns ? matrix.t() : matrix;
  const at::Tensor padded =
      at::empty({lines.size(0), round_up(lines.size(1), 4)}, matrix.options());
  const at::Tensor copy = padded.narrow(1, 0, lines.size(1)).copy_(lines);
  return by_columns ? copy.t() : copy;
}

}  // namespace

Matrix<const float> view_of(const at::Tensor& matrix) {
  return {matrix.const_data_ptr<float>(), matrix.stride(0), matrix.stride(1)};
}

at::Tensor run_on_hopper(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                         Activation activation, const cuda::MatmulPlan& plan,
                         [[maybe_unused]] void* own_scratch) {
  HOTOPS_ROUTE(routes::kHopper);
  TORCH_INTERNAL_ASSERT(gpu_of(a.device()).has_hopper_kernels);
  const c10::DeviceGuard on_device(a.device());
  at::Tensor result = at::empty({a.size(0), b.size(1)}, a.options());
  MatmulProblem problem{.m = a.size(0),
                        .n = b.size(1),
                        .k = a.size(1),
                        .a = view_of(a),
                        .b = view_of(b),
                        .c = {result.mutable_data_ptr<float>(), b.size(1), 1},
                        .activation = activation};
  if (bias.defined())
    problem.bias = {bias.const_data_ptr<float>(), 0, bias.numel() == 1 ? 0 : bias.stride(-1)};
  if (plan.transposed) problem = problem.transposed();
  const at::Tensor copy = plan.copies_a ? aligned_copy(plan.transposed ? b.t() : a) : at::Tensor();
  if (plan.copies_a) problem.a = view_of(copy);
#if HOTOPS_WITH_HOPPER
  const c10::DataPtr scratch =
      result.storage().allocator()->allocate(own_scratch ? 0 : plan.scratch_bytes);
  check_launch(cuda::matmul(problem, plan, gpu_of(a.device()),
                            own_scratch ? own_scratch : scratch.get(), current_stream(a.device())),
               routes::kHopper);
#endif
  return result;
}

}  // namespace hotops::ops::matmul
