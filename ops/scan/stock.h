// The scans of scan.h, written with stock operators.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/scan/options.h"

namespace hotops::ops::scan::stock {

/// x * mask, or with `drop_masked`, x.masked_fill(mask == 0, 0).
at::Tensor apply_mask(const at::Tensor& x, const at::Tensor& mask, bool drop_masked);

at::Tensor cumsum(const at::Tensor& x, int64_t dim, const ScanOptions& options);
at::Tensor masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                         const ScanOptions& options);
at::Tensor cumsum_then_mask(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                            const ScanOptions& options);

}  // namespace hotops::ops::scan::stock
