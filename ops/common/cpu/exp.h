// The exponential that activations need, for vectors of float and double.
#pragma once

#include <limits>
#include <numbers>

#include "ops/common/cpu/elements.h"
#include "ops/common/cpu/simd.h"

namespace hotops::ops::cpu::HOTOPS_ISA {

/// exp(t) as `fraction * power`, where the power is one of two. It is within about 1 ulp, but turns
/// to 0 and to infinity within a factor of two of where the normal numbers end.
template <class C>
struct Exp {
  Vec<C> fraction;
  Vec<C> power;
};

/// Taylor's series of exp(r), from the term of degree `kFrom` and divided by r to that power.
template <class C, int kDegree, int kFrom = 0, int64_t kFactorial = 1>
Vec<C> exp_series(Vec<C> r) {
  const Vec<C> coefficient = splat(static_cast<C>(1.0 / kFactorial));
  if constexpr (kFrom == kDegree) {
    return coefficient;
  } else {
    return multiply_add(exp_series<C, kDegree, kFrom + 1, kFactorial*(kFrom + 1)>(r), r,
                        coefficient);
  }
}

/// Writes t as n * ln 2 + r with a whole n and |r| <= ln 2 / 2, so that exp(t) = exp(r) * 2^n.
/// After the default degree of its series, the next term is under a tenth of an ulp.
template <class C, int kDegree = sizeof(C) == 4 ? 7 : 13>
Exp<C> exp(Vec<C> t) {
  constexpr bool kFloat = sizeof(C) == 4;
  constexpr int kFractionBits = std::numeric_limits<C>::digits - 1;
  constexpr int kBias = std::numeric_limits<C>::max_exponent - 1;
  constexpr C kLn2 = std::numbers::ln2_v<C>;
  // ln 2 in two parts, the first so short that its product with n is exact.
  constexpr C kLn2High = kFloat ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr C kLn2Low = kFloat ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
  // Adding this rounds to a whole number, and leaves the exponent field of 2^n in the lowest bits.
  constexpr C kShift = C{3} * (int64_t{1} << (kFractionBits - 1)) + kBias;

  // At these ends the exponent field is that of 0 and of infinity.
  t = clamp(t, splat(-kBias * kLn2), splat((kBias + 1) * kLn2));
  const Vec<C> shifted = multiply_add(t, splat(std::numbers::log2e_v<C>), splat(kShift));
  const Vec<C> n = shifted - kShift;
  const Vec<C> r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), t));
  return {exp_series<C, kDegree>(r),
          bits_as<Vec<C>>(bits_as<Vec<UnsignedFor<C>>>(shifted) << kFractionBits)};
}

}  // namespace hotops::ops::cpu::HOTOPS_ISA
