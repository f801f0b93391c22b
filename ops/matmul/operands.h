// What the routes ask of a product's tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/common/tensors.h"

namespace hotops::ops::matmul {

inline bool holds_matrices(c10::Device device, const at::Tensor& tensor) {
  return is_fp32_on(device, tensor) && tensor.dim() >= 2 && tensor.numel() > 0;
}

}  // namespace hotops::ops::matmul
