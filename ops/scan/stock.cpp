#include "ops/scan/stock.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>

namespace hotops::ops::scan::stock {
namespace {

/// Moves every line one step along `dim` and starts it with zero.
at::Tensor shift(const at::Tensor& sums, int64_t dim) {
  if (sums.dim() == 0) return at::zeros_like(sums);
  return at::cat({at::zeros_like(sums.slice(dim, 0, 1)), sums.slice(dim, 0, -1)}, dim);
}

}  // namespace

at::Tensor apply_mask(const at::Tensor& x, const at::Tensor& mask, bool drop_masked) {
  return drop_masked ? x.masked_fill(mask.eq(0), 0) : x.mul(mask);
}

at::Tensor cumsum(const at::Tensor& x, int64_t dim, const ScanOptions& options) {
  const bool flip = options.reverse && x.dim() > 0;  // vmap cannot flip a 0-d tensor.
  at::Tensor sums = (flip ? x.flip(dim) : x).cumsum(dim, options.dtype);
  if (options.exclusive) sums = shift(sums, dim);
  return (flip ? sums.flip(dim) : sums).contiguous();
}

at::Tensor masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                         const ScanOptions& options) {
  return stock::cumsum(apply_mask(x, mask, options.drop_masked), dim, options);
}

at::Tensor cumsum_then_mask(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                            const ScanOptions& options) {
  return apply_mask(stock::cumsum(x, dim, options), mask, options.drop_masked).contiguous();
}

}  // namespace hotops::ops::scan::stock
