// The products of matmul.h, written with stock operators.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "ops/common/activation.h"

namespace hotops::ops::matmul::stock {

at::Tensor activate(const at::Tensor& x, Activation activation);

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& bias,
                  Activation activation);

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, Activation activation);

}  // namespace hotops::ops::matmul::stock
