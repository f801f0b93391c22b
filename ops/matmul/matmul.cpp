#include "ops/matmul/matmul.h"

#include "ops/matmul/stock.h"

namespace hotops::ops {

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& bias,
                  Activation activation) {
  return stock::matmul(a, b, bias, activation);
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, Activation activation) {
  return stock::linear(x, weight, bias, activation);
}

}  // namespace hotops::ops
