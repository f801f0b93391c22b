#include "ops/norm/norm.h"

#include "ops/norm/stock.h"

namespace hotops::ops::norm {
namespace {

NormAndSum with_sum(const NormAndSum& results, Sum sum) {
  const auto& [norm, total] = results;
  if (sum == Sum::kDropped) return {norm, at::Tensor()};
  return {norm, sum == Sum::kContiguous ? total.contiguous() : total};
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps) {
  return stock::layer_norm(x, shape, weight, bias, eps);
}

at::Tensor rms_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                    std::optional<double> eps) {
  return stock::rms_norm(x, shape, weight, eps);
}

NormAndSum add_layer_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                          const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                          Sum sum) {
  return with_sum(stock::add_layer_norm(x, residual, shape, weight, bias, eps), sum);
}

NormAndSum add_rms_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                        const OptionalTensor& weight, std::optional<double> eps, Sum sum) {
  return with_sum(stock::add_rms_norm(x, residual, shape, weight, eps), sum);
}

Gradients backward(const at::Tensor& grad, const OptionalTensor& sum_grad, const at::Tensor& x,
                   const OptionalTensor& weight, int64_t dims, double eps, bool is_centered,
                   Wanted wanted) {
  return stock::backward(grad, sum_grad, x, weight, dims, eps, is_centered, wanted);
}

}  // namespace hotops::ops::norm
