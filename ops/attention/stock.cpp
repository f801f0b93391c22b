#include "ops/attention/stock.h"

#include <ATen/ops/scaled_dot_product_attention.h>

namespace hotops::ops::attention::stock {

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool enable_gqa) {
  return at::scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, scale,
                                          enable_gqa);
}

}  // namespace hotops::ops::attention::stock
