// Scaled dot-product attention, on any input that its stock expression takes.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace hotops::ops::attention {

/// softmax(query @ key.mT * scale + mask) @ value
at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool enable_gqa);

}  // namespace hotops::ops::attention
