// Layer norms and RMS norms, alone or of a sum. Each takes any input that its stock expression
// takes, and gives the norm the same strides.
#pragma once

#include "ops/norm/arguments.h"

namespace hotops::ops::norm {

/// What the caller wants of `x + residual`.
enum class Sum : uint8_t {
  kAsStock,     ///< The strides that stock gives it.
  kContiguous,  ///< For a caller that takes any strides. A transposed stream is copied only once.
  kDropped,     ///< Nothing: it comes back undefined, and is not stored if that can be avoided.
};

at::Tensor layer_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps);

at::Tensor rms_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                    std::optional<double> eps);

NormAndSum add_layer_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                          const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                          Sum sum);

NormAndSum add_rms_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                        const OptionalTensor& weight, std::optional<double> eps, Sum sum);

/// The contiguous gradients of a norm of `x` over its last `dims` dims: a layer norm if
/// `is_centered`, and else an RMS norm. `sum_grad` is added to the gradient of x.
Gradients backward(const at::Tensor& grad, const OptionalTensor& sum_grad, const at::Tensor& x,
                   const OptionalTensor& weight, int64_t dims, double eps, bool is_centered,
                   Wanted wanted);

}  // namespace hotops::ops::norm
