// The Hopper route, on FP32 CUDA tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/matmul/cuda/plan.h"
#include "ops/matmul/problem.h"

namespace hotops::ops::matmul {

Matrix<const float> view_of(const at::Tensor& matrix);

/// activation(a @ b + bias), by a plan made for these matrices. The bias is undefined, or holds one
/// value or one per column. A test may bring the scratch, to fill it first and to read it after.
at::Tensor run_on_hopper(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                         Activation activation, const cuda::MatmulPlan& plan,
                         void* own_scratch = nullptr);

}  // namespace hotops::ops::matmul
