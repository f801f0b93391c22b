// The policies of the sum that restarts. It selects and never multiplies, so no NaN gets across.
#pragma once

#include <cstdint>

#include "ops/scan/cpu/policy.h"
#include "ops/scan/cpu/widening.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

/// A value is how many restarts it covers, and the sum since the last of them.
template <class Number>
struct AddOrRestart {
  using Value = Pair<Number>;
  using Pack = Pair<Vec<Number>>;
  static Pack identity() { return {Vec<Number>{}, Vec<Number>{}}; }
  static Pack combine(Pack earlier, Pack later) {
    return {earlier.first + later.first,
            later.first == 0 ? earlier.second + later.second : later.second};
  }
};

/// The operands are x and `starts`. Going forward, a start cuts the line before its element, and in
/// reverse, after it. So only the plain forward sum is a running value as it stands; the others are
/// made from the one before.
template <class T, bool kReverse, bool kWithOwn>
struct SegmentedSum {
  using Op = AddOrRestart<Accumulator<T>>;
  using Value = typename Op::Value;
  using Pack = typename Op::Pack;
  using Lanes = Vec<Accumulator<T>>;
  static constexpr int kOperands = 2;
  static constexpr int kResults = 1;
  static constexpr OperandSet kLifted = 0b11;
  static constexpr OperandSet kProjected = kReverse != kWithOwn ? 0 : kReverse ? 0b01 : 0b10;
  static constexpr bool kExclusive = kReverse || !kWithOwn;

  [[gnu::flatten]] static void lift(const Operands& in, int64_t size, void* values) {
    const auto value = [](Lanes x, Lanes start) {
      return Pack{start, kReverse ? (start == 0 ? x : Lanes{}) : x};
    };
    lift_packs<T>(size, static_cast<Value*>(values), value, as<T>(in[0]), as<uint8_t>(in[1]));
  }
  [[gnu::flatten]] static void project(const void* values, const Operands& in, int64_t size,
                                       const Results& out) {
    if constexpr (kProjected == 0) {
      project_packs<T>(size, out[0], [](Pack sums) { return sums.second; }, as<Value>(values));
    } else if constexpr (kReverse) {
      const auto with_own = [](Pack sums, Lanes x) { return sums.second + x; };
      project_packs<T>(size, out[0], with_own, as<Value>(values), as<T>(in[0]));
    } else {
      const auto cut = [](Pack sums, Lanes start) { return start == 0 ? sums.second : Lanes{}; };
      project_packs<T>(size, out[0], cut, as<Value>(values), as<uint8_t>(in[1]));
    }
  }
};

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
