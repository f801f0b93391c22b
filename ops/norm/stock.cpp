#include "ops/norm/stock.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>
#include <ATen/ops/rms_norm.h>

#include <numeric>

namespace hotops::ops::norm::stock {
namespace {

at::DimVector dim_range(int64_t first, int64_t count) {
  at::DimVector dims(count);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

at::Tensor widened(const at::Tensor& x) { return x.to(at::toOpMathType(x.scalar_type())); }

at::Tensor plus(const at::Tensor& x, const OptionalTensor& addend) {
  return addend ? x.add(*addend) : x;
}

/// Laid out as our kernels' are. An undefined gradient was not wanted.
at::Tensor as_gradient(const at::Tensor& gradient, const at::Tensor& x) {
  return gradient.defined() ? gradient.to(x.scalar_type()).contiguous() : x.new_empty({0});
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps) {
  return at::layer_norm_symint(x, shape, weight, bias, eps);
}

at::Tensor rms_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                    std::optional<double> eps) {
  return at::rms_norm_symint(x, shape, weight, eps);
}

NormAndSum add_layer_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                          const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  const at::Tensor sum = x.add(residual);
  return {stock::layer_norm(sum, shape, weight, bias, eps), sum};
}

NormAndSum add_rms_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                        const OptionalTensor& weight, std::optional<double> eps) {
  const at::Tensor sum = x.add(residual);
  return {stock::rms_norm(sum, shape, weight, eps), sum};
}

Gradients backward(const at::Tensor& grad, const OptionalTensor& sum_grad, const at::Tensor& x,
                   const OptionalTensor& weight, int64_t dims, double eps, bool is_centered,
                   Wanted wanted) {
  const Normalized normalized(x, dims, eps, is_centered);
  const at::Tensor wide = widened(grad);
  // `sum` takes an empty list for all the dims, so a single row gets one more dim to lose.
  const auto over_rows = [&](const at::Tensor& terms) {
    return terms.unsqueeze(0).sum(dim_range(0, x.dim() - dims + 1));
  };
  at::Tensor of_x, of_weight, of_bias;
  if (wanted[0]) of_x = plus(normalized.derivative(weight ? wide.mul(*weight) : wide), sum_grad);
  if (wanted[1]) of_weight = over_rows(wide.mul(normalized.value()));
  if (wanted[2]) of_bias = over_rows(wide);
  return {as_gradient(of_x, x), as_gradient(of_weight, x), as_gradient(of_bias, x)};
}

Gradients fused_backward(const at::Tensor& grad, const OptionalTensor& sum_grad,
                         const at::Tensor& x, const OptionalTensor& weight, int64_t dims,
                         double eps, Wanted wanted) {
  const at::IntArrayRef shape = x.sizes().slice(x.dim() - dims);
  const auto [result, mean, scale] = at::native_layer_norm(x, shape, {}, {}, eps);
  // Stock reads no bias, but wants one as the model for its gradient.
  const at::Tensor row = weight ? *weight : x.new_ones(shape);
  const auto [of_x, of_weight, of_bias] =
      at::native_layer_norm_backward(grad, x, shape, mean, scale, row, row, wanted);
  return {as_gradient(wanted[0] ? plus(of_x, sum_grad) : of_x, x), as_gradient(of_weight, x),
          as_gradient(of_bias, x)};
}

Normalized::Normalized(const at::Tensor& x, int64_t dims, double eps, bool is_centered)
    : row_dims_(dim_range(-dims, dims)), is_centered_(is_centered) {
  // The second mean is what the first lost to rounding.
  const at::Tensor deviation = centered(centered(widened(x)));
  scale_ = row_mean(deviation.mul(deviation)).add(eps).rsqrt();
  value_ = deviation.mul(scale_);
}

at::Tensor Normalized::derivative(const at::Tensor& change) const {
  const at::Tensor wide = widened(change);
  return centered(wide).sub(value_.mul(row_mean(wide.mul(value_)))).mul(scale_);
}

at::Tensor Normalized::centered(const at::Tensor& x) const {
  return is_centered_ ? x.sub(row_mean(x)) : x;
}

}  // namespace hotops::ops::norm::stock
