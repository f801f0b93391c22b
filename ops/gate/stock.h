// The gates of gate.h, written with stock operators.
#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

namespace hotops::ops::gate::stock {

at::Tensor swish(const at::Tensor& x, double beta);

at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x, double beta);

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up);

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& grad, const at::Tensor& gate,
                                                   const at::Tensor& up);

}  // namespace hotops::ops::gate::stock
