// The activations, for vectors. NaN and infinities give what the written-out formulas give.
#pragma once

#include <numbers>

#include "ops/common/activation.h"
#include "ops/common/cpu/exp.h"

namespace hotops::ops::matmul::cpu::HOTOPS_ISA {

using namespace ops::cpu::HOTOPS_ISA;

using Floats = Vec<float>;

/// x * sigmoid(z)
inline Floats times_sigmoid(Floats x, Floats z) {
  const auto [fraction, power] = exp<float>(-z);
  return x / multiply_add(fraction, power, splat(1.0F));
}

/// The normal distribution's tail beyond |x| is 2 to a polynomial. The fit is the one that
/// ops/common/cuda/activate.cuh explains.
inline Floats gelu(Floats x) {
  constexpr float kTerms[] = {3.93776572e-05F, -0.000186180085F, -0.000136936724F, 0.00706342049F,
                              -0.0524961799F,  -0.45920819F,     -1.15110517F,     -1};
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  const auto size = bits_as<Floats>(bits_as<Vec<uint32_t>>(x) & 0x7fffffff);
  Floats exponent = splat(-2.83490976e-06F * kLn2);
  for (const float term : kTerms) exponent = multiply_add(exponent, size, splat(term * kLn2));
  const auto [fraction, power] = exp<float>(exponent);
  const Floats tail = fraction * power;
  return x * (x < 0 ? tail : 1 - tail);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2 / pi) * (x + 0.044715 x^3).
inline Floats gelu_tanh(Floats x) {
  constexpr float kLinear = 2 * 0.7978845608028654;
  constexpr float kCubic = 2 * 0.7978845608028654 * 0.044715;
  return times_sigmoid(x, x * multiply_add(x * x, splat(kCubic), splat(kLinear)));
}

/// Calls `use` with the activation as a function.
template <class Use>
void with_activation(Activation activation, Use use) {
  switch (activation) {
    case Activation::kNone:
      return use([](Floats x) { return x; });
    case Activation::kSwish:
      return use([](Floats x) { return times_sigmoid(x, x); });
    case Activation::kRelu:
      return use([](Floats x) { return x < 0 ? Floats{} : x; });
    case Activation::kGelu:
    case Activation::kGeluErf:
      return use([](Floats x) { return gelu(x); });
    case Activation::kGeluTanh:
      return use([](Floats x) { return gelu_tanh(x); });
  }
}

}  // namespace hotops::ops::matmul::cpu::HOTOPS_ISA
