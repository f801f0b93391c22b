// The stock expression of attention.h.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace hotops::ops::attention::stock {

/// F.scaled_dot_product_attention
at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool enable_gqa);

}  // namespace hotops::ops::attention::stock
