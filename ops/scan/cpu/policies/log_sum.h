// The policies of logcumsumexp and its gradient.
//
// A value is a (level, sum) pair that stands for sum * exp(level). With the running maximum for a
// level, each combination would take an exponential. Here a level is a multiple of 512, so the
// lower of two sums is scaled by 1, by exp(-512) or by 0, and an element takes one exp and one log
// in all.
//
// A sum near 1 would lose the digits of a result near 0. So there is one more level, kNearOne,
// whose values stand for 1 + sum.
#pragma once

#include <cstdint>
#include <limits>
#include <numbers>

#include "ops/common/cpu/exp.h"
#include "ops/scan/cpu/policy.h"
#include "ops/scan/cpu/widening.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

/// Where the series end, for results of type T. They are exact in double for a double, and else to
/// 1e-10.
template <class T>
constexpr int kExpDegree = sizeof(T) == 8 ? 13 : 9;
template <class T>
constexpr int kLastAtanhTerm = sizeof(T) == 8 ? 19 : 11;

struct AddExponentials {
  using Value = Pair<double>;
  using Lanes = Vec<double>;
  using Pack = Pair<Lanes>;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr double kStep = 512;
  static constexpr double kStepDown = 0x1.44109edb20931p-739;  // exp(-kStep)
  static constexpr double kNearOne = 0x1p-60;  // Beside a multiple of kStep, it rounds away.

  static Pack identity() { return {splat(-kInfinity), Lanes{}}; }

  static Lanes whole_sum(Pack pack) {
    return pack.first == kNearOne ? pack.second + 1 : pack.second;
  }

  static Pack combine(Pack earlier, Pack later) {
    const auto rises = earlier.first < later.first;
    const Pack high = select(rises, later, earlier);
    const Pack low = select(rises, earlier, later);
    const Lanes gap = high.first - low.first;
    const Lanes below = gap == kStep ? splat(kStepDown) : Lanes{};
    const Lanes scale = low.first == high.first || gap < 1 ? splat(1.0) : below;
    return {high.first, multiply_add(whole_sum(low), scale, high.second)};
  }

  /// exp(a - b), which is 1 for equal infinities too.
  template <class T>
  static Lanes exp_of_difference(Lanes a, Lanes b) {
    const auto [fraction, power] = exp<double, kExpDegree<T>>(a == b ? Lanes{} : a - b);
    return fraction * power;
  }

  /// The values that stand for exp(x). A huge or infinite x is its own level.
  template <class T>
  static Pack from_logarithm(Lanes x) {
    constexpr double kRounder = 0x1.8p52 * kStep;
    const Lanes level = magnitude(x) < 0x1p60 ? x + kRounder - kRounder : x;
    return {level, exp_of_difference<T>(x, level)};
  }
};

/// 1 + square / 3 + square² / 5 and so on, from the term with this denominator.
template <class T, int kDenominator = 1>
Vec<double> atanh_series(Vec<double> square) {
  const Vec<double> coefficient = splat(1.0 / kDenominator);
  if constexpr (kDenominator == kLastAtanhTerm<T>) {
    return coefficient;
  } else {
    return multiply_add(atanh_series<T, kDenominator + 2>(square), square, coefficient);
  }
}

/// For a positive normal number or NaN. Writes it as f * 2^n with f within a factor of √2 of 1, so
/// that its log is n ln 2 + 2 atanh((f - 1) / (f + 1)).
template <class T>
Vec<double> logarithm(Vec<double> x) {
  constexpr uint64_t kOne = 0x3ff0000000000000;
  constexpr uint64_t kRootHalf = 0x3fe6a09e667f3bcd;
  constexpr uint64_t kTwoTo52 = 0x4330000000000000;  // Its lowest bits count in ones.
  constexpr uint64_t kFraction = (uint64_t{1} << 52) - 1;
  const auto bits = bits_as<Vec<uint64_t>>(x) + (kOne - kRootHalf);
  const Vec<double> n = bits_as<Vec<double>>(bits >> 52 | kTwoTo52) - (0x1p52 + 1023);
  const auto f = bits_as<Vec<double>>((bits & kFraction) + kRootHalf);
  const Vec<double> z = (f - 1) / (f + 1);
  const Vec<double> whole = multiply_add(n, splat(std::numbers::ln2), x * 0);  // Keeps a NaN.
  return multiply_add(z + z, atanh_series<T>(z * z), whole);
}

template <class T>
struct LogSum {
  using Op = AddExponentials;
  static constexpr int kOperands = 1;
  static constexpr int kResults = 1;
  static constexpr OperandSet kLifted = 0b1;
  static constexpr OperandSet kProjected = 0b1;
  static constexpr bool kExclusive = false;

  [[gnu::flatten]] static void lift(const Operands& in, int64_t size, void* values) {
    const auto value = [](Op::Lanes x) {
      const Op::Lanes series = exp_series<double, 5, 1>(x);  // Of exp(x) - 1, over x.
      return select(magnitude(x) < 0x1p-10, Op::Pack{splat(Op::kNearOne), series * x},
                    Op::from_logarithm<T>(x));
    };
    lift_packs<T>(size, static_cast<Op::Value*>(values), value, as<T>(in[0]));
  }
  [[gnu::flatten]] static void project(const void* values, const Operands& in, int64_t size,
                                       const Results& out) {
    const auto result = [](Op::Pack sums, Op::Lanes x) {
      const Op::Lanes whole = Op::whole_sum(sums);
      // What adding 1 rounded away, times the logarithm's slope where that counts.
      const Op::Lanes lost = (sums.second - (whole - 1)) * (whole < 2 ? 2 - whole : Op::Lanes{});
      const Op::Lanes y = (sums.first == Op::kNearOne ? lost : sums.first) + logarithm<T>(whole);
      return y < x ? x : y;
    };
    project_packs<T>(size, out[0], result, as<Op::Value>(values), as<T>(in[0]));
  }
};

/// The gradient of x[i] is exp(x[i]) times the sum of grad[j] * exp(-y[j]) from i on, and 0 where
/// x[i] is minus infinity.
template <class T>
struct LogSumGradient {
  using Op = AddExponentials;
  using Lanes = Op::Lanes;
  static constexpr int kOperands = 3;
  static constexpr int kResults = 1;
  static constexpr OperandSet kLifted = 0b011;
  static constexpr OperandSet kProjected = 0b100;
  static constexpr bool kExclusive = false;

  [[gnu::flatten]] static void lift(const Operands& in, int64_t size, void* values) {
    const auto value = [](Lanes grad, Lanes y) {
      const auto [level, sum] = Op::from_logarithm<T>(-y);
      return Op::Pack{level, grad * sum};
    };
    lift_packs<T>(size, static_cast<Op::Value*>(values), value, as<T>(in[0]), as<T>(in[1]));
  }
  [[gnu::flatten]] static void project(const void* values, const Operands& in, int64_t size,
                                       const Results& out) {
    const auto gradient = [](Op::Pack sums, Lanes x) {
      return x == -Op::kInfinity ? Lanes{} : sums.second * Op::exp_of_difference<T>(x, -sums.first);
    };
    project_packs<T>(size, out[0], gradient, as<Op::Value>(values), as<T>(in[2]));
  }
};

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
