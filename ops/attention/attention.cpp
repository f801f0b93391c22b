#include "ops/attention/attention.h"

#include "ops/attention/route.h"
#include "ops/attention/stock.h"
#include "ops/common/route.h"

namespace hotops::ops::attention {

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool enable_gqa) {
  HOTOPS_STOCK_ROUTE(routes::kStock, reasons::kDevice);
  return stock::attention(query, key, value, mask, dropout, is_causal, scale, enable_gqa);
}

}  // namespace hotops::ops::attention
