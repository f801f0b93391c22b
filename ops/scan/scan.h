// Cumulative sums. Each takes any input that its stock expression takes, and returns a contiguous
// tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/scan/options.h"

namespace hotops::ops::scan {

at::Tensor cumsum(const at::Tensor& x, int64_t dim, const ScanOptions& options);

/// cumsum(x * mask), or with `drop_masked`, cumsum(x.masked_fill(mask == 0, 0)).
at::Tensor masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                         const ScanOptions& options);

/// cumsum(x) * mask, or with `drop_masked`, cumsum(x).masked_fill(mask == 0, 0). Run in the other
/// direction, it is the adjoint of `masked_cumsum`. The mask must broadcast to x's shape.
at::Tensor cumsum_then_mask(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                            const ScanOptions& options);

}  // namespace hotops::ops::scan
