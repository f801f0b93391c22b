#include "ops/matmul/stock.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>

#include <numbers>

#include "ops/gate/stock.h"

namespace hotops::ops::matmul::stock {

at::Tensor activate(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::kSwish:
      return gate::stock::swish(x, 1.0);
    case Activation::kRelu:
      return x.relu();
    case Activation::kGelu:
      return at::gelu(x);
    case Activation::kGeluTanh:
      return at::gelu(x, "tanh");
    case Activation::kGeluErf:
      // On a GPU, `gelu` is this very formula in one kernel.
      if (x.is_cuda() && x.is_floating_point()) return at::gelu(x);
      return x.mul(0.5).mul(x.div(std::numbers::sqrt2).erf().add(1));
    case Activation::kNone:
      break;
  }
  return x;
}

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& bias,
                  Activation activation) {
  const at::Tensor product = a.matmul(b);
  return activate(bias && bias->defined() ? product.add(*bias) : product, activation);
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, Activation activation) {
  return activate(at::linear(x, weight, bias), activation);
}

}  // namespace hotops::ops::matmul::stock
