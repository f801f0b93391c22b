#include "ops/scan/scan.h"

#include "ops/scan/stock.h"

namespace hotops::ops {

at::Tensor cumsum(const at::Tensor& x, int64_t dim, const ScanOptions& options) {
  return stock::cumsum(x, dim, options);
}

at::Tensor masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                         const ScanOptions& options) {
  return stock::masked_cumsum(x, mask, dim, options);
}

at::Tensor cumsum_then_mask(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                            const ScanOptions& options) {
  return stock::cumsum_then_mask(x, mask, dim, options);
}

}  // namespace hotops::ops
