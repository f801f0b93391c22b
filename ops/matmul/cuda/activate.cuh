#pragma once

#include "ops/matmul/activation.h"

namespace hotops::ops::cuda {

/// x * sigmoid(z), with z given in units of log(2). Off by a few ulp, less than the product is.
__device__ inline float times_sigmoid_base2(float x, float z) {
  float power;
  float reciprocal;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-z));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(1 + power));
  return x * reciprocal;
}

template <int kCount, class Function>
__device__ void transform(float (&values)[kCount], const Function& function) {
#pragma unroll
  for (float& value : values) value = function(value);
}

template <int kCount>
__device__ void activate(float (&values)[kCount], Activation activation) {
  constexpr float kLog2E = 1.4426950408889634F;
  constexpr float kSqrtHalf = 0.7071067811865476F;
  // (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2 / pi) * (x + 0.044715 x^3).
  constexpr float kLinear = 2 * 0.7978845608028654 * 1.4426950408889634;
  constexpr float kCubic = 2 * 0.7978845608028654 * 1.4426950408889634 * 0.044715;
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kSwish:
      transform(values, [](float x) { return times_sigmoid_base2(x, x * kLog2E); });
      break;
    case Activation::kRelu:
      transform(values, [](float x) { return x < 0 ? 0 : x; });
      break;
    case Activation::kGelu:
      transform(values, [](float x) { return 0.5F * x * (1 + erff(x * kSqrtHalf)); });
      break;
    case Activation::kGeluTanh:
      transform(values,
                [](float x) { return times_sigmoid_base2(x, x * (kLinear + kCubic * x * x)); });
      break;
  }
}

}  // namespace hotops::ops::cuda
