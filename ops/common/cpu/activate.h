// The activations, for vectors. NaN and infinities give what the written-out formulas give.
#pragma once

#include <cstddef>

#include "ops/common/activation.h"
#include "ops/common/cpu/exp.h"

namespace hotops::ops::cpu::HOTOPS_ISA {

using Floats = Vec<float>;

/// x * sigmoid(z)
inline Floats times_sigmoid(Floats x, Floats z) {
  const auto [fraction, power] = exp<float>(-z);
  return x / multiply_add(fraction, power, splat(1.0F));
}

/// The coefficients run from the highest degree down.
template <size_t kCount>
Floats polynomial(Floats x, const float (&terms)[kCount]) {
  Floats sum = splat(terms[0]);
  for (size_t i = 1; i < kCount; ++i) sum = multiply_add(sum, x, splat(terms[i]));
  return sum;
}

/// 2 to a power of at most 0, in two thirds of the steps of `exp`. The minimax fit for the
/// fraction is good to 1e-7.
inline Floats power_of_two(Floats t) {
  // Adding this rounds to a whole n, and leaves the exponent field of 2^n in the lowest bits.
  constexpr float kShift = 0x1.8p23F + 127;
  t = t > -127 ? t : splat(-127.0F);
  const Floats shifted = t + kShift;
  const Floats fraction =
      polynomial(t - (shifted - kShift),
                 {0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F});
  return fraction * bits_as<Floats>(bits_as<Vec<uint32_t>>(shifted) << 23);
}

/// The normal distribution's tail beyond |x| is 2 to a polynomial. The fit is the one that
/// ops/common/cuda/activate.cuh explains.
inline Floats gelu(Floats x) {
  const auto size = bits_as<Floats>(bits_as<Vec<uint32_t>>(x) & 0x7fffffff);
  const Floats tail = power_of_two(
      polynomial(size, {-2.83490976e-06F, 3.93776572e-05F, -0.000186180085F, -0.000136936724F,
                        0.00706342049F, -0.0524961799F, -0.45920819F, -1.15110517F, -1.0F}));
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

}  // namespace hotops::ops::cpu::HOTOPS_ISA
