// What the routes ask of a product's tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/common/tensors.h"

namespace hotops::ops::matmul {

inline bool is_fp32_on(c10::Device device, const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.scalar_type() == c10::kFloat && tensor.device() == device;
}

inline bool holds_matrices(c10::Device device, const at::Tensor& tensor) {
  return is_fp32_on(device, tensor) && tensor.dim() >= 2 && tensor.numel() > 0;
}

/// Whether the bias is undefined, or an FP32 vector of this length.
inline bool is_row_bias(c10::Device device, const at::Tensor& bias, int64_t length) {
  return !bias.defined() || (is_fp32_on(device, bias) && bias.dim() == 1 && bias.size(0) == length);
}

}  // namespace hotops::ops::matmul
