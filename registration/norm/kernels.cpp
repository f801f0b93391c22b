// The norms' schemas, their CPU, CUDA, Meta and Autocast kernels, and their C++ functions.
#include <hotops/ops.h>

#include "ops/norm/norm.h"
#include "registration/norm/operators.h"

namespace hotops::registration::norm {
namespace {

using ops::norm::Sum;

NormAndSum add_layer_norm_kernel(const Tensor& x, const Tensor& residual, Shape shape,
                                 const OptionalTensor& weight, const OptionalTensor& bias,
                                 double eps) {
  return ops::norm::add_layer_norm(x, residual, shape, weight, bias, eps, Sum::kAsStock);
}

NormAndSum add_rms_norm_kernel(const Tensor& x, const Tensor& residual, Shape shape,
                               const OptionalTensor& weight, OptionalEps eps) {
  return ops::norm::add_rms_norm(x, residual, shape, weight, eps, Sum::kAsStock);
}

// CUDA's autocast runs a norm in float, and leaves the sum before it alone. The CPU's changes
// neither.

bool is_narrow(const Tensor& x) {
  return x.defined() && x.is_cuda() && at::isReducedFloatingType(x.scalar_type());
}

Tensor cast(const Tensor& x) { return is_narrow(x) ? x.to(at::kFloat) : x; }

OptionalTensor cast(const OptionalTensor& x) { return x ? cast(*x) : x; }

Tensor layer_norm_autocast(const Tensor& x, Shape shape, const OptionalTensor& weight,
                           const OptionalTensor& bias, double eps) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return LayerNorm::call(cast(x), shape, cast(weight), cast(bias), eps);
}

NormAndSum add_layer_norm_autocast(const Tensor& x, const Tensor& residual, Shape shape,
                                   const OptionalTensor& weight, const OptionalTensor& bias,
                                   double eps) {
  if (is_narrow(x) || is_narrow(residual))
    return add_then<LayerNorm>(x, residual, shape, weight, bias, eps);
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return AddLayerNorm::call(x, residual, shape, cast(weight), cast(bias), eps);
}

Tensor rms_norm_autocast(const Tensor& x, Shape shape, const OptionalTensor& weight,
                         OptionalEps eps) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return RmsNorm::call(cast(x), shape, cast(weight), eps);
}

NormAndSum add_rms_norm_autocast(const Tensor& x, const Tensor& residual, Shape shape,
                                 const OptionalTensor& weight, OptionalEps eps) {
  if (is_narrow(x) || is_narrow(residual))
    return add_then<RmsNorm>(x, residual, shape, weight, eps);
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return AddRmsNorm::call(x, residual, shape, cast(weight), eps);
}

/// It does not in torch 2.11.
bool autocast_widens_rms_norm() {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow("aten::rms_norm", "")
      .hasKernelForDispatchKey(DispatchKey::AutocastCUDA);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  LayerNorm::define(library,
                    "(Tensor x, SymInt[] shape, Tensor? weight=None, Tensor? bias=None, "
                    "float eps=1e-05) -> Tensor",
                    ops::norm::layer_norm, LayerNorm::stock);
  RmsNorm::define(library,
                  "(Tensor x, SymInt[] shape, Tensor? weight=None, float? eps=None) -> Tensor",
                  ops::norm::rms_norm, RmsNorm::stock);
  AddLayerNorm::define(library,
                       "(Tensor x, Tensor residual, SymInt[] shape, Tensor? weight=None, "
                       "Tensor? bias=None, float eps=1e-05) -> (Tensor, Tensor)",
                       add_layer_norm_kernel, AddLayerNorm::stock);
  AddRmsNorm::define(library,
                     "(Tensor x, Tensor residual, SymInt[] shape, Tensor? weight=None, "
                     "float? eps=None) -> (Tensor, Tensor)",
                     add_rms_norm_kernel, AddRmsNorm::stock);
  NormBackward::define(library,
                       "(Tensor grad, Tensor? sum_grad, Tensor x, Tensor? weight, int dims, "
                       "float eps, bool is_centered, bool[3] wanted) -> (Tensor, Tensor, Tensor)",
                       ops::norm::backward, NormBackward::stock);

  LayerNorm::add(library, DispatchKey::AutocastCUDA, layer_norm_autocast);
  AddLayerNorm::add(library, DispatchKey::AutocastCUDA, add_layer_norm_autocast);
  if (autocast_widens_rms_norm()) {
    RmsNorm::add(library, DispatchKey::AutocastCUDA, rms_norm_autocast);
    AddRmsNorm::add(library, DispatchKey::AutocastCUDA, add_rms_norm_autocast);
  }
}

}  // namespace hotops::registration::norm

at::Tensor hotops::layer_norm(const at::Tensor& x, at::IntArrayRef shape,
                              const std::optional<at::Tensor>& weight,
                              const std::optional<at::Tensor>& bias, double eps) {
  return registration::norm::LayerNorm::call(x, c10::fromIntArrayRefSlow(shape), weight, bias, eps);
}

at::Tensor hotops::rms_norm(const at::Tensor& x, at::IntArrayRef shape,
                            const std::optional<at::Tensor>& weight, std::optional<double> eps) {
  return registration::norm::RmsNorm::call(x, c10::fromIntArrayRefSlow(shape), weight, eps);
}

std::tuple<at::Tensor, at::Tensor> hotops::add_layer_norm(
    const at::Tensor& x, const at::Tensor& residual, at::IntArrayRef shape,
    const std::optional<at::Tensor>& weight, const std::optional<at::Tensor>& bias, double eps) {
  return registration::norm::AddLayerNorm::call(x, residual, c10::fromIntArrayRefSlow(shape),
                                                weight, bias, eps);
}

std::tuple<at::Tensor, at::Tensor> hotops::add_rms_norm(const at::Tensor& x,
                                                        const at::Tensor& residual,
                                                        at::IntArrayRef shape,
                                                        const std::optional<at::Tensor>& weight,
                                                        std::optional<double> eps) {
  return registration::norm::AddRmsNorm::call(x, residual, c10::fromIntArrayRefSlow(shape), weight,
                                              eps);
}
