// The activations, in few instructions: unrolled over a tile, their length is their cost.
#pragma once

#include "ops/common/activation.h"

namespace hotops::ops {

__device__ inline float power_of_two(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// x * sigmoid(z), with z given in units of log(2). Off by a few ulp, less than the product is.
__device__ inline float times_sigmoid_base2(float x, float z) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(1 + power_of_two(-z)));
  return x * reciprocal;
}

__device__ inline float swish(float x) { return times_sigmoid_base2(x, x * 1.4426950408889634F); }

/// The normal distribution's tail beyond |x| is 2 to a polynomial. This minimax fit gives the tail
/// to 1.3e-8, finer than FP32 can hold 1 + erf, and falls without end.
__device__ inline float gelu(float x) {
  constexpr float kTerms[] = {3.93776572e-05F, -0.000186180085F, -0.000136936724F, 0.00706342049F,
                              -0.0524961799F,  -0.45920819F,     -1.15110517F,     -1};
  float exponent = -2.83490976e-06F;
#pragma unroll
  for (const float term : kTerms) exponent = fmaf(exponent, fabsf(x), term);
  const float tail = power_of_two(exponent);
  return x * (x < 0 ? tail : 1 - tail);
}

/// Calls `use` with the activation as a function.
template <class Use>
__device__ void with_activation(Activation activation, const Use& use) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2 / pi) * (x + 0.044715 x^3).
  constexpr float kLinear = 2 * 0.7978845608028654 * 1.4426950408889634;
  constexpr float kCubic = 2 * 0.7978845608028654 * 1.4426950408889634 * 0.044715;
  switch (activation) {
    case Activation::kNone:
      return use([](float x) { return x; });
    case Activation::kSwish:
      return use([](float x) { return swish(x); });
    case Activation::kRelu:
      return use([](float x) { return x < 0 ? 0 : x; });
    case Activation::kGelu:
    case Activation::kGeluErf:
      return use([](float x) { return gelu(x); });
    case Activation::kGeluTanh:
      return use([](float x) { return times_sigmoid_base2(x, x * (kLinear + kCubic * x * x)); });
  }
}

template <int kCount>
__device__ void activate(float (&values)[kCount], Activation activation) {
  with_activation(activation, [&](auto function) {
#pragma unroll
    for (float& value : values) value = function(value);
  });
}

}  // namespace hotops::ops
