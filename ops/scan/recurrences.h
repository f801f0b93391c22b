// The scans beside the cumulative sum, each a recurrence of some kind, and their backward passes.
// Each takes any input that its stock expression takes, and returns contiguous tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

#include "ops/scan/arguments.h"
#include "ops/scan/options.h"

namespace hotops::ops::scan {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;

/// h[t] = a[t] * h[t - 1] + b[t], from `initial` or 0.
at::Tensor recurrence(const at::Tensor& a, const at::Tensor& b, int64_t dim,
                      const OptionalTensor& initial, bool reverse);

/// The gradients of a and of b, in the shape and dtype of `grad`, but that of a has the
/// `operand_dtype`. It is defined only if the forward pass's result `h` is given, and that of b
/// only if `of_b`.
TensorPair recurrence_backward(const at::Tensor& grad, const at::Tensor& a, const OptionalTensor& h,
                               const OptionalTensor& initial, int64_t dim, bool reverse, bool of_b);

/// A cumsum that restarts wherever `starts` is not 0.
at::Tensor segmented_cumsum(const at::Tensor& x, const at::Tensor& starts, int64_t dim,
                            const ScanOptions& options);

at::Tensor cumprod(const at::Tensor& x, int64_t dim, const ScanOptions& options);
at::Tensor logcumsumexp(const at::Tensor& x, int64_t dim, bool reverse);

/// The gradient of x in the shape and dtype of `grad`, given the forward pass's result y.
at::Tensor cumprod_backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& y,
                            int64_t dim, bool reverse);
at::Tensor logcumsumexp_backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& y,
                                 int64_t dim, bool reverse);

}  // namespace hotops::ops::scan
