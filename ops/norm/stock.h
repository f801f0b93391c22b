// The norms of norm.h, written with stock operators.
#pragma once

#include "ops/norm/arguments.h"

namespace hotops::ops::norm::stock {

at::Tensor layer_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps);

at::Tensor rms_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                    std::optional<double> eps);

NormAndSum add_layer_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                          const OptionalTensor& weight, const OptionalTensor& bias, double eps);

NormAndSum add_rms_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                        const OptionalTensor& weight, std::optional<double> eps);

/// In element-wise steps and sums, which can be differentiated to any order.
Gradients backward(const at::Tensor& grad, const OptionalTensor& sum_grad, const at::Tensor& x,
                   const OptionalTensor& weight, int64_t dims, double eps, bool is_centered,
                   Wanted wanted);

/// The same for a layer norm of dense tensors, on stock's fused kernels.
Gradients fused_backward(const at::Tensor& grad, const OptionalTensor& sum_grad,
                         const at::Tensor& x, const OptionalTensor& weight, int64_t dims,
                         double eps, Wanted wanted);

/// A norm without weight or bias, in such steps, and in float if `x` is narrower.
class Normalized {
 public:
  Normalized(const at::Tensor& x, int64_t dims, double eps, bool is_centered);

  const at::Tensor& value() const { return value_; }

  /// The Jacobian times `change`. It is symmetric, so this gives both tangents and gradients.
  at::Tensor derivative(const at::Tensor& change) const;

 private:
  at::Tensor row_mean(const at::Tensor& x) const { return x.mean(row_dims_, /*keepdim=*/true); }
  at::Tensor centered(const at::Tensor& x) const;

  at::DimVector row_dims_;
  bool is_centered_;
  at::Tensor value_;
  at::Tensor scale_;  ///< 1 / sqrt(variance + eps)
};

}  // namespace hotops::ops::norm::stock
