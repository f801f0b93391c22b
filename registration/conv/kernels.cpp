// The convolution's schema, its CPU, CUDA, Meta, Autograd and Autocast kernels, and its C++
// function.
#include <hotops/ops.h>

#include "ops/common/route.h"
#include "ops/conv/conv.h"
#include "ops/conv/route.h"
#include "registration/common/autograd.h"
#include "registration/conv/operators.h"

namespace hotops::registration::conv {
namespace {

/// The backward pass reads the steps' results, which our kernels do not store. So PyTorch
/// differentiates the stock expression.
Tensor conv_autograd(c10::DispatchKeySet keys, In x, In weight, Maybe bias, Sizes stride,
                     Sizes padding, Sizes dilation, c10::SymInt groups, Maybe scale, Maybe shift,
                     Maybe residual, std::string_view activation, std::optional<bool> allow_tf32,
                     double negative_slope) {
  if (!any_wants_derivative(x, weight, given(bias), given(scale), given(shift), given(residual))) {
    return Conv::below_autograd(keys, x, weight, bias, stride, padding, dilation, std::move(groups),
                                scale, shift, residual, activation, allow_tf32, negative_slope);
  }
  HOTOPS_STOCK_ROUTE(ops::conv::routes::kStock, ops::reasons::kInput);
  return Conv::stock(x, weight, bias, stride, padding, dilation, std::move(groups), scale, shift,
                     residual, activation, allow_tf32, negative_slope);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Conv::define(
      library,
      "(Tensor x, Tensor weight, Tensor? bias=None, SymInt[] stride=[1], "
      "SymInt[] padding=[0], SymInt[] dilation=[1], SymInt groups=1, *, "
      "Tensor? scale=None, Tensor? shift=None, Tensor? residual=None, "
      "str activation=\"none\", bool? allow_tf32=None, float negative_slope=0.01) -> Tensor",
      conv_kernel<ops::conv::conv>, Conv::stock);
  Conv::add(library, DispatchKey::Autograd, conv_autograd);
  // Autocast asks for a 16-bit convolution, which is stock's work, and stock knows what to cast.
  for (const auto key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA})
    Conv::add(library, key, Conv::stock);
}

}  // namespace hotops::registration::conv

at::Tensor hotops::conv(const at::Tensor& x, const at::Tensor& weight,
                        const std::optional<at::Tensor>& bias, const ConvOptions& options) {
  return registration::conv::Conv::call(
      x, weight, bias, c10::fromIntArrayRefSlow(options.stride),
      c10::fromIntArrayRefSlow(options.padding), c10::fromIntArrayRefSlow(options.dilation),
      options.groups, options.scale, options.shift, options.residual, options.activation,
      options.allow_tf32, options.negative_slope);
}
