// The CPU's own route, on FP32 CPU tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/matmul/cpu/kernels.h"
#include "ops/matmul/cpu_route.h"

namespace hotops::ops::matmul::on_cpu {

/// a @ b + bias, or a @ b.t() + bias if b is a weight. The bias may be undefined.
struct Operands {
  const at::Tensor& a;
  const at::Tensor& b;
  const at::Tensor& bias;
  bool is_weight;
};

/// For any tensors: one of ops::reasons, or null if the route takes them.
const char* why_stock(const Operands& operands, Fused fused);

/// The contiguous result, for operands that the route takes. It adds their bias to the epilogue.
at::Tensor run(const Operands& operands, cpu::Epilogue epilogue);

}  // namespace hotops::ops::matmul::on_cpu
