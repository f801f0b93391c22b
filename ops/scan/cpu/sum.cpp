// The policy of the cumulative sums, compiled once per instruction set. Floating-point numbers add
// up in double, and integers in 64 bits.
#include <cstdint>
#include <type_traits>

#include "ops/common/cpu/elements.h"
#include "ops/scan/cpu/cumsum.h"
#include "ops/scan/cpu/policy.h"
#include "ops/scan/cpu/walk.h"
#include "ops/scan/cpu/widening.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {
namespace {

template <class Number>
struct Sum {
  using Value = Number;
  using Pack = Vec<Number>;
  static Pack identity() { return Pack{}; }
  static Pack combine(Pack earlier, Pack later) { return earlier + later; }
};

// The ways to apply a mask of type M to a vector of elements.

struct NoMask {
  template <class V>
  static V apply(V v, const void*, int64_t, auto) {
    return v;
  }
};

template <class M>
struct Weigh {
  template <class V>
  static V apply(V v, const void* mask, int64_t i, auto count) {
    return v * read<LaneOf<V>>(static_cast<const M*>(mask) + i, count);
  }
};

template <class M>
struct Drop {
  template <class V>
  static V apply(V v, const void* mask, int64_t i, auto count) {
    using Lane = std::conditional_t<kFloating<M>, LaneOf<V>, UnsignedFor<LaneOf<V>>>;
    return read<Lane>(static_cast<const M*>(mask) + i, count) == 0 ? V{} : v;
  }
};

/// Calls `f` with the way to apply the problem's mask to elements of type T.
template <class T, class F>
auto with_masking(const SumProblem& problem, F f) {
  using Own = std::conditional_t<sizeof(T) == 1, uint8_t, T>;
  if (problem.mask_place == MaskPlace::kNone) return f(NoMask{});
  const bool bytes = size_of(problem.mask().dtype) == 1;
  if (problem.drop_masked) return bytes ? f(Drop<uint8_t>{}) : f(Drop<Own>{});
  if (problem.mask().dtype != Dtype::kBool) return bytes ? f(Weigh<uint8_t>{}) : f(Weigh<Own>{});
  // Only a NaN or an infinity tells multiplying by a bool from selecting.
  return f(std::conditional_t<kFloating<T>, Weigh<Bool>, Drop<uint8_t>>{});
}

/// The operands are x and the mask.
template <class Masking>
constexpr OperandSet kMaskIfUsed = std::is_same_v<Masking, NoMask> ? 0 : 0b10;

template <class T, class Masking>
struct LiftTerms {
  using Op = Sum<Accumulator<T>>;
  static constexpr OperandSet kLifted = 0b01 | kMaskIfUsed<Masking>;

  [[gnu::flatten]] static void lift(const Operands& operands, int64_t size, void* values) {
    using C = Compute<T>;
    const T* const x = static_cast<const T*>(operands[0]);
    const void* const mask = operands[1];
    for_each_vector<C>(size, [=](int64_t i, auto count) {
      Vec<C> v = Masking::apply(read<C>(x + i, count), mask, i, count);
      Accumulator<T>* to = static_cast<Accumulator<T>*>(values) + i;
      if constexpr (std::is_same_v<T, uint8_t>) v &= 0xff;  // A product of bytes wraps.
      if constexpr (std::is_same_v<T, int32_t>) {
        store_converted<int64_t>(to, convert<int32_t>(v));
      } else {
        store_converted<Accumulator<T>>(to, v);
      }
    });
  }
};

template <class T, class Masking>
struct ProjectSums {
  static constexpr OperandSet kProjected = kMaskIfUsed<Masking>;

  [[gnu::flatten]] static void project(const void* values, const Operands& operands, int64_t size,
                                       const Results& results) {
    using C = Compute<T>;
    using A = Accumulator<T>;
    const void* const mask = operands[1];
    T* const result = static_cast<T*>(results[0]);
    for_each_vector<C>(size, [=](int64_t i, auto count) {
      const Vec<C> v = convert<C>(load<Vec<A, kLanes<C>>>(static_cast<const A*>(values) + i));
      write(result + i, Masking::apply(v, mask, i, count), count);
    });
  }
};

/// In two halves, so that policies which share one share its code.
template <class In, class Before, class Out, class After>
struct MaskedSum : LiftTerms<In, Before>, ProjectSums<Out, After> {
  static constexpr int kOperands = 2;
  static constexpr int kResults = 1;

  static bool walks(const Problem& problem)
    requires Walkable<In> && std::is_same_v<Before, After>
  {  // Then neither is a mask.
    return has_short_lines(problem) && !problem.exclusive;
  }
  [[gnu::flatten]] static void walk(const Operands& in, const Walk& walk, const Results& out) {
    walk_running<In>(in, walk, out, 0, [](double sum, double x) { return sum + x; });
  }
};

}  // namespace

Stages sum_stages(const SumProblem& problem) {
  return with_type(problem.x().dtype, [&]<class T>(T) {
    return with_masking<T>(problem, [&]<class Masking>(Masking) {
      if constexpr (kFloating<T>) {
        return problem.mask_place == MaskPlace::kAfterScan
                   ? stages_of<MaskedSum<T, NoMask, T, Masking>>(problem)
                   : stages_of<MaskedSum<T, Masking, T, NoMask>>(problem);
      } else {
        return problem.result_dtype == Dtype::kInt32
                   ? stages_of<MaskedSum<T, Masking, int32_t, NoMask>>(problem)
                   : stages_of<MaskedSum<T, Masking, int64_t, NoMask>>(problem);
      }
    });
  });
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
