// Rotary position embeddings. Each function takes any input that its stock expression takes, and
// gives the result the same strides.
#pragma once

#include <ATen/core/Tensor.h>

namespace hotops::ops::rotary {

/// x * cos + cat(-x[..., h:], x[..., :h], -1) * sin, where h is half the last dim, rounded down.
at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

/// The gradient for an x that was not broadcast along its last dim, laid out as `grad * cos` is.
at::Tensor rotary_backward(const at::Tensor& grad, const at::Tensor& cos, const at::Tensor& sin);

}  // namespace hotops::ops::rotary
