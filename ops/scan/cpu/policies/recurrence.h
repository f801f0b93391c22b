// The policies of h = a * h + b, of its gradients, and of the cumulative product.
//
// A running value is always the true state of its line, in double. Gates are multiplied with one
// another only within a pack, and only where that is as safe as a loop.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/scan/cpu/policy.h"
#include "ops/scan/cpu/walk.h"
#include "ops/scan/cpu/widening.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

/// Whether each factor is 0, or at most `largest` and too large for a pack of them to underflow.
inline bool all_within(Vec<double> factors, double largest) {
  constexpr double kSmallest = 0x1p-127;
  static_assert(kPackValues <= 8);
  const Vec<double> size = magnitude(factors);
  return all_of((size == 0 ? splat(1.0) : size) >= kSmallest && size <= largest);
}

inline void fill(void* states, int64_t size, double value) {
  for (int64_t i = 0; i < size; ++i) static_cast<double*>(states)[i] = value;
}

template <class Number>
struct Multiply {
  using Value = Number;
  using Pack = Vec<Number>;
  static Pack identity() { return splat(Number{1}); }
  static Pack combine(Pack earlier, Pack later) { return earlier * later; }
  static bool may_regroup(Pack pack)
    requires std::is_floating_point_v<Number>
  {
    return all_within(pack, 0x1p127);
  }
};

/// A value is the map h -> first * h + second.
template <class Number>
struct Compose {
  using Value = Pair<Number>;
  using Pack = Pair<Vec<Number>>;
  static Pack identity() { return {splat(Number{1}), Vec<Number>{}}; }
  static Pack combine(Pack earlier, Pack later) {
    if constexpr (std::is_floating_point_v<Number>) {
      return {later.first * earlier.first, multiply_add(later.first, earlier.second, later.second)};
    } else {
      return {later.first * earlier.first, later.first * earlier.second + later.second};
    }
  }
  /// Gates over 1 would magnify the rounding of terms that a loop may cancel exactly.
  static bool may_regroup(Pack pack)
    requires std::is_floating_point_v<Number>
  {
    return all_within(pack.first, 1);
  }
};

template <class T>
struct Product {
  using Op = Multiply<Accumulator<T>>;
  static constexpr int kOperands = 1;
  static constexpr int kResults = 1;
  static constexpr OperandSet kLifted = 0b1;
  static constexpr OperandSet kProjected = 0;
  static constexpr bool kExclusive = false;

  [[gnu::flatten]] static void lift(const Operands& in, int64_t size, void* values) {
    const auto same = [](auto x) { return x; };
    lift_packs<T>(size, static_cast<Accumulator<T>*>(values), same, as<T>(in[0]));
  }
  [[gnu::flatten]] static void project(const void* values, const Operands&, int64_t size,
                                       const Results& out) {
    project_packs<T>(size, out[0], [](auto y) { return y; }, as<Accumulator<T>>(values));
  }

  static void first_states(const void*, int64_t size, void* states) { fill(states, size, 1); }
  [[gnu::flatten]] static void step(const Operands& in, Run run, void* states, const Results& out) {
    step_packs<T>(run, out[0], [](auto& y, auto x) { return y *= x; }, states, as<T>(in[0]));
  }

  static bool walks(const Problem& problem)
    requires Walkable<T>
  {
    return has_short_lines(problem) || std::is_same_v<T, double>;
  }
  [[gnu::flatten]] static void walk(const Operands& in, const Walk& walk, const Results& out) {
    walk_running<T>(in, walk, out, 1, [](double y, double x) { return y * x; });
  }
};

template <class T>
struct Recurrence {
  using Op = Compose<Accumulator<T>>;
  using Map = typename Op::Value;
  using Maps = typename Op::Pack;
  static constexpr int kOperands = 2;
  static constexpr int kResults = 1;
  static constexpr OperandSet kLifted = 0b11;
  static constexpr OperandSet kProjected = 0;
  static constexpr bool kExclusive = false;

  [[gnu::flatten]] static void start(const void* initial, int64_t size, void* values) {
    const auto constant = [](auto h) { return Maps{decltype(h){}, h}; };
    lift_packs<T>(size, static_cast<Map*>(values), constant, as<T>(initial));
  }
  [[gnu::flatten]] static void lift(const Operands& in, int64_t size, void* values) {
    const auto map = [](auto b, auto a) { return Maps{a, b}; };
    lift_packs<T>(size, static_cast<Map*>(values), map, as<T>(in[0]), as<T>(in[1]));
  }
  [[gnu::flatten]] static void project(const void* values, const Operands&, int64_t size,
                                       const Results& out) {
    project_packs<T>(size, out[0], [](Maps maps) { return maps.second; }, as<Map>(values));
  }

  static void first_states(const void* initial, int64_t size, void* states) {
    Product<T>::lift({initial}, size, states);
  }
  [[gnu::flatten]] static void step(const Operands& in, Run run, void* states, const Results& out) {
    const auto next = [](auto& h, auto b, auto a) {
      return h = Op::combine({a, h}, {a, b}).second;
    };
    step_packs<T>(run, out[0], next, states, as<T>(in[0]), as<T>(in[1]));
  }

  static bool walks(const Problem&)
    requires Walkable<T>
  {
    return true;
  }
  [[gnu::flatten]] static void walk(const Operands& in, const Walk& walk, const Results& out) {
    const T *const b = as<T>(in[0]), *const a = as<T>(in[1]), *const initial = as<T>(walk.initial);
    T* const h = static_cast<T*>(out[0]);
    walk_lines(
        walk, [=](int64_t line) { return initial[line]; },
        [=](double& state, int64_t i) {
          h[i] = static_cast<T>(state = multiply_add(double{a[i]}, state, double{b[i]}));
        });
  }
};

/// sum * factor, where a gradient's sum may have overflowed: a factor of 0 still gives 0.
inline Vec<double> times_or_zero(Vec<double> sum, Vec<double> factor) {
  const auto is_infinite = magnitude(sum) == std::numeric_limits<double>::infinity();
  return factor == 0 && is_infinite ? factor : sum * factor;
}
inline double times_or_zero(double sum, double factor) {
  if (__builtin_isinf(sum) && factor == 0) [[unlikely]]
    return factor;
  return sum * factor;
}

struct ComposeGradients : Compose<double> {
  static Pack combine(Pack earlier, Pack later) {
    return {later.first * earlier.first, times_or_zero(earlier.second, later.first) + later.second};
  }
};

/// The gradient of b[t] is grad[t] plus what step t + 1 hands back, which is a[t + 1] times the
/// gradient of b[t + 1]. That of a[t] is the same times h[t - 1].
template <class T>
struct GradientSteps {
  using Op = ComposeGradients;
  using Map = Op::Value;
  using Maps = Op::Pack;
  using Lanes = Vec<double>;
  static constexpr OperandSet kLifted = 0b011;
  static constexpr bool kExclusive = true;

  [[gnu::flatten]] static void lift(const Operands& in, int64_t size, void* values) {
    const auto map = [](Lanes grad, Lanes a) { return Maps{a, times_or_zero(grad, a)}; };
    lift_packs<T>(size, static_cast<Map*>(values), map, as<T>(in[0]), as<T>(in[1]));
  }
  static void start(const void*, int64_t size, void* values) {
    for (int64_t i = 0; i < size; ++i) static_cast<Map*>(values)[i] = {0, 0};
  }
  [[gnu::flatten, gnu::noinline]] static void of_b(const void* values, const Operands& in,
                                                   int64_t size, void* result) {
    const auto gradient = [](Maps maps, Lanes grad) { return grad + maps.second; };
    project_packs<T>(size, result, gradient, as<Map>(values), as<T>(in[0]));
  }
  [[gnu::flatten, gnu::noinline]] static void of_a(const void* values, const Operands& in,
                                                   int64_t size, void* result) {
    const auto gradient = [](Maps maps, Lanes grad, Lanes h) {
      return times_or_zero(grad + maps.second, h);
    };
    project_packs<T>(size, result, gradient, as<Map>(values), as<T>(in[0]), as<T>(in[2]));
  }
};

template <class T, bool kOfA, bool kOfB>
struct RecurrenceGradients : GradientSteps<T> {
  static constexpr int kOperands = kOfA ? 3 : 2;
  static constexpr int kResults = kOfA && kOfB ? 2 : 1;
  static constexpr OperandSet kProjected = kOfA ? 0b101 : 0b001;
  static constexpr int kAhead = kOfA ? 2 : -1;

  static void project(const void* values, const Operands& in, int64_t size, const Results& out) {
    // In this order, since grad may be the first result.
    if constexpr (kOfB) GradientSteps<T>::of_b(values, in, size, out[kResults - 1]);
    if constexpr (kOfA) GradientSteps<T>::of_a(values, in, size, out[0]);
  }

  static void first_states(const void*, int64_t size, void* states) { fill(states, size, 0); }
  [[gnu::flatten]] static void step(const Operands& in, Run run, void* states, const Results& out) {
    using Lanes = Vec<double>;
    const auto of_b = [](Lanes& handed, Lanes grad, Lanes a) {
      const Lanes sum = grad + handed;
      handed = times_or_zero(sum, a);
      return sum;
    };
    const auto of_a = [=](Lanes& handed, Lanes grad, Lanes a, Lanes h) {
      return times_or_zero(of_b(handed, grad, a), h);
    };
    if constexpr (kOfA && kOfB) {
      const auto sum = [](const Lanes& handed, Lanes grad) { return grad + handed; };
      step_packs<T>(run, out[1], sum, states, as<T>(in[0]));
    }
    if constexpr (kOfA) {
      step_packs<T>(run, out[0], of_a, states, as<T>(in[0]), as<T>(in[1]), as<T>(in[2]));
    } else {
      step_packs<T>(run, out[0], of_b, states, as<T>(in[0]), as<T>(in[1]));
    }
  }

  static bool walks(const Problem&)
    requires Walkable<T>
  {
    return true;
  }
  [[gnu::flatten]] static void walk(const Operands& in, const Walk& walk, const Results& out) {
    const T *const grad = as<T>(in[0]), *const a = as<T>(in[1]), *const h = as<T>(in[2]);
    T *const of_a = static_cast<T*>(out[0]), *const of_b = static_cast<T*>(out[kResults - 1]);
    walk_lines(
        walk, [](int64_t) { return 0.0; },
        [=](double& handed, int64_t i) {
          const double sum = grad[i] + handed;
          handed = times_or_zero(sum, a[i]);
          if constexpr (kOfB) of_b[i] = static_cast<T>(sum);
          if constexpr (kOfA) of_a[i] = static_cast<T>(times_or_zero(sum, h[i]));
        });
  }
};

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
