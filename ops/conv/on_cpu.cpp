#include "ops/conv/on_cpu.h"

#include <algorithm>

#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/conv/geometry.h"
#include "ops/conv/route.h"

namespace hotops::ops::conv {

CpuConvolution::CpuConvolution(const Convolution& call) : call_(call) {
  why_stock_ = !call.x.is_cpu() ? reasons::kDevice
               : !describe()    ? reasons::kInput
                                : conv::why_stock(problem_);
}

bool CpuConvolution::describe() {
  const at::Tensor& weight = call_.weight;
  if (!is_fp32_on(at::kCPU, weight) || weight.dim() < 3 || weight.numel() == 0 ||
      !weight.is_contiguous() || weight.suggest_memory_format() != at::MemoryFormat::Contiguous) {
    return false;
  }
  const int64_t groups = call_.groups.maybe_as_int().value_or(0);
  const WindowOptions options{dims(), weight.sym_sizes().slice(2), call_.stride, call_.padding,
                              call_.dilation};
  if (groups < 1 || weight.size(0) % groups != 0 || !describe_windows(call_.x, options, problem_))
    return false;
  problem_.groups = groups;
  problem_.in_channels = weight.size(1);
  problem_.out_channels = weight.size(0) / groups;
  problem_.kind =
      weight.size(1) == 1 && weight.size(0) == groups ? Kind::kDepthwise : Kind::kProduct;
  problem_.weight = weight.const_data_ptr<float>();
  return call_.x.size(-dims() - 1) == weight.size(1) * groups &&
         is_row_bias(at::kCPU, call_.bias, weight.size(0));
}

bool CpuConvolution::takes_terms(at::TensorList per_channel) const {
  return !why_stock_ && std::ranges::all_of(per_channel, [&](const at::Tensor& values) {
    return is_row_bias(at::kCPU, values, problem_.channels());
  });
}

bool CpuConvolution::takes_residual(const at::Tensor& residual) const {
  if (why_stock_ || !residual.defined()) return !why_stock_;
  return is_fp32_on(at::kCPU, residual) && residual.is_contiguous() &&
         residual.sizes() == result_sizes(problem_, call_.x, dims());
}

at::Tensor CpuConvolution::run(const Epilogue& epilogue) const {
  HOTOPS_ROUTE(routes::kCpu);
  c10::SmallVector<at::Tensor, 6> held;
  const auto dense = [&](const at::Tensor& tensor) {
    return tensor.defined() ? held.emplace_back(tensor.contiguous()).const_data_ptr<float>()
                            : nullptr;
  };
  Problem problem = problem_;
  problem.terms = {dense(call_.bias), dense(epilogue.mean),  dense(epilogue.variance),
                   epilogue.eps,      dense(epilogue.scale), dense(epilogue.shift)};
  problem.residual = dense(epilogue.residual);
  problem.activation = epilogue.activation;
  return run_on_cpu(problem, call_.x, dims());
}

}  // namespace hotops::ops::conv
