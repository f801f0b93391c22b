// The Hopper route, on FP32 CUDA tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/matmul/route.h"

namespace hotops::ops::matmul {

Layout layout_of(const at::Tensor& operand);

/// activation(a @ b + bias), by a route chosen for these operands. The bias is undefined, or holds
/// one value or one per column. A test may bring the scratch, to fill it first and to read it
/// after.
at::Tensor run_on_hopper(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                         Activation activation, const HopperRoute& route,
                         void* own_scratch = nullptr);

}  // namespace hotops::ops::matmul
