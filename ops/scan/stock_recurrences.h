// The scans of recurrences.h, written with stock operators. Stock has no `recurrence` and no
// `segmented_cumsum`, so those take a number of steps that grows with the log of the length.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/scan/recurrences.h"

namespace hotops::ops::scan::stock {

at::Tensor recurrence(const at::Tensor& a, const at::Tensor& b, int64_t dim,
                      const OptionalTensor& initial, bool reverse);
at::Tensor segmented_cumsum(const at::Tensor& x, const at::Tensor& starts, int64_t dim,
                            const ScanOptions& options);
at::Tensor cumprod(const at::Tensor& x, int64_t dim, const ScanOptions& options);
at::Tensor logcumsumexp(const at::Tensor& x, int64_t dim, bool reverse);

TensorPair recurrence_backward(const at::Tensor& grad, const at::Tensor& a, const OptionalTensor& h,
                               const OptionalTensor& initial, int64_t dim, bool reverse, bool of_b);
at::Tensor cumprod_backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& y,
                            int64_t dim, bool reverse);
at::Tensor logcumsumexp_backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& y,
                                 int64_t dim, bool reverse);

}  // namespace hotops::ops::scan::stock
