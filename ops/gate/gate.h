// Element-wise gates. Each takes any input that its stock expression takes, and gives the result
// the same strides.
#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

namespace hotops::ops::gate {

/// x * sigmoid(beta * x)
at::Tensor swish(const at::Tensor& x, double beta);

/// The gradient for x, laid out as `x * grad` is.
at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x, double beta);

/// swish(gate) * up
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up);

/// The gradients for gate and up, both with the shape, dtype and layout of `gate * up * grad`.
std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& grad, const at::Tensor& gate,
                                                   const at::Tensor& up);

}  // namespace hotops::ops::gate
