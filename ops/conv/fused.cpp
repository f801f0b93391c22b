#include "ops/conv/fused.h"

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "ops/common/device.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/conv/geometry.h"
#include "ops/conv/hopper.h"
#include "ops/conv/launch.h"
#include "ops/conv/route.h"
#include "ops/conv/stock.h"

namespace hotops::ops::conv {

FusedConvolution::FusedConvolution(const Convolution& call, bool any_layout) : call_(call) {
  const bool is_cpu = call.x.is_cpu();
  if (!is_cpu && !gpu_of(call.x.device()).has_kernels) {
    why_stock_ = reasons::kDevice;
  } else if (!describe()) {
    why_stock_ = reasons::kInput;
  } else {
    why_stock_ = is_cpu ? conv::why_stock(problem_) : why_stock_on_gpu();
    takes_epilogue_ = !why_stock_ || !is_cpu;
    if (any_layout && !is_cpu && !problem_.is_channels_last && gains_channels_last())
      problem_.is_channels_last = problem_.changes_layout = true;
  }
}

bool FusedConvolution::describe() {
  const at::Tensor& x = call_.x;
  const at::Tensor& weight = call_.weight;
  if (!is_fp32_on(x.device(), weight) || weight.dim() < 3 || weight.numel() == 0) return false;
  const at::MemoryFormat format = weight.suggest_memory_format();
  const int64_t groups = call_.groups.maybe_as_int().value_or(0);
  const WindowOptions options{.dims = dims(),
                              .taps = weight.sym_sizes().slice(2),
                              .stride = call_.stride,
                              .padding = call_.padding,
                              .dilation = call_.dilation,
                              .output_padding = call_.output_padding,
                              .wants_channels_last = format != at::MemoryFormat::Contiguous};
  if (!weight.is_contiguous(format) || groups < 1 || weight.size(0) % groups != 0 ||
      !describe_windows(x, options, problem_)) {
    return false;
  }
  // Without cuDNN, some of stock's kernels give a contiguous result instead.
  if (problem_.is_channels_last && !at::globalContext().userEnabledCuDNN()) return false;
  problem_.groups = groups;
  problem_.in_channels = weight.size(1);
  problem_.out_channels = weight.size(0) / groups;
  if (call_.output_padding) {
    problem_.kind = Kind::kTransposed;
    std::swap(problem_.in_channels, problem_.out_channels);
  } else if (weight.size(1) == 1 && weight.size(0) == groups) {
    problem_.kind = Kind::kDepthwise;
  }
  problem_.weight = weight.const_data_ptr<float>();
  problem_.is_weight_channels_last = !weight.is_contiguous();
  return x.size(-dims() - 1) == problem_.in_channels * groups &&
         is_row_bias(x.device(), call_.bias, problem_.channels());
}

bool FusedConvolution::gains_channels_last() const {
  // With grad mode on, a later layer may train, and its gradients would show the layout.
  return !c10::GradMode::is_enabled() && call_.x.dim() == 4 && dims() == 2 &&
         at::globalContext().userEnabledCuDNN() &&
         starts_channels_last(problem_, gpu_of(call_.x.device()), stock::allows_tf32(call_.cudnn));
}

const char* FusedConvolution::why_stock_on_gpu() const {
  if (problem_.kind == Kind::kProduct) return nullptr;  // Its epilogue decides, in `run`.
  return why_not_slide(problem_);
}

bool FusedConvolution::takes_terms(at::TensorList per_channel) const {
  return takes_epilogue_ && std::ranges::all_of(per_channel, [&](const at::Tensor& values) {
           return is_row_bias(call_.x.device(), values, problem_.channels());
         });
}

bool FusedConvolution::takes_residual(const at::Tensor& residual) const {
  if (!takes_epilogue_ || !residual.defined()) return takes_epilogue_;
  return is_fp32_on(call_.x.device(), residual) &&
         residual.sizes() == result_sizes(problem_, call_.x, dims()) &&
         residual.is_contiguous(result_format(problem_, dims()));
}

bool FusedConvolution::beats_compiled_code(bool saves_a_pass) const {
  return !why_stock_ && !call_.x.is_cpu() &&
         conv::beats_compiled_code(problem_, saves_a_pass, gpu_of(call_.x.device()),
                                   stock::allows_tf32(call_.cudnn), tensor_cores_setting());
}

at::Tensor FusedConvolution::run(const Epilogue& epilogue) const {
  c10::SmallVector<at::Tensor, 5> held;
  const auto dense = [&](const at::Tensor& tensor) {
    return tensor.defined() ? held.emplace_back(tensor.contiguous()).const_data_ptr<float>()
                            : nullptr;
  };
  Problem problem = problem_;
  problem.terms = {dense(call_.bias), dense(epilogue.mean),  dense(epilogue.variance),
                   epilogue.eps,      dense(epilogue.scale), dense(epilogue.shift)};
  if (epilogue.residual.defined()) problem.residual = epilogue.residual.const_data_ptr<float>();
  problem.activation = epilogue.activation;
  return call_.x.is_cpu() ? run_on_cpu(problem, call_.x, dims()) : run_on_gpu(problem);
}

at::Tensor FusedConvolution::run_on_gpu(Problem problem) const {
  const at::Tensor& x = call_.x;
  const c10::DeviceGuard on_device(x.device());
  if (why_stock_) return run_after_stock(problem, call_, why_stock_);
  if (problem.kind == Kind::kDepthwise) return slide_on_gpu(problem, x, dims());
  const auto route = choose_hopper_route(problem, gpu_of(x.device()),
                                         stock::allows_tf32(call_.cudnn), tensor_cores_setting());
  const auto* const hopper = std::get_if<HopperRoute>(&route);
  return hopper ? run_on_hopper(problem, call_, *hopper)
                : run_after_stock(problem, call_, std::get<const char*>(route));
}

}  // namespace hotops::ops::conv
