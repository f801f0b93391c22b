// The stages of the cumulative sums, compiled once per instruction set. Floating-point numbers add
// up in double, and integers in 64 bits.
#include <cstdint>
#include <type_traits>

#include "ops/common/cpu/elements.h"
#include "ops/scan/cpu/stages.h"
#include "ops/scan/cpu/sweep.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {
namespace {

template <class Number>
struct Sum {
  using Value = Number;
  using Pack = Vec<Number>;
  static Pack identity() { return Pack{}; }
  static Pack combine(Pack earlier, Pack later) { return earlier + later; }
};

template <class T>
using Accumulator = std::conditional_t<kFloating<T>, double, uint64_t>;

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

/// Calls `f` with the way to apply the problem's mask at `place` to elements of type T.
template <class T, class F>
auto with_masking(const ScanProblem& problem, MaskPlace place, F f) {
  using Own = std::conditional_t<sizeof(T) == 1, uint8_t, T>;
  if (problem.mask_place != place) return f(NoMask{});
  const bool bytes = size_of(problem.mask.dtype) == 1;
  if (problem.drop_masked) return bytes ? f(Drop<uint8_t>{}) : f(Drop<Own>{});
  if (problem.mask.dtype != Dtype::kBool) return bytes ? f(Weigh<uint8_t>{}) : f(Weigh<Own>{});
  // Only a NaN or an infinity tells multiplying by a bool from selecting.
  return f(std::conditional_t<kFloating<T>, Weigh<Bool>, Drop<uint8_t>>{});
}

template <class T, class Masking>
[[gnu::flatten]] void load_values(const void* x, const void* mask, int64_t size, void* values) {
  using C = Compute<T>;
  for_each_vector<C>(size, [=](int64_t i, auto count) {
    Vec<C> v = Masking::apply(read<C>(static_cast<const T*>(x) + i, count), mask, i, count);
    Accumulator<T>* to = static_cast<Accumulator<T>*>(values) + i;
    if constexpr (std::is_same_v<T, uint8_t>) v &= 0xff;  // A product of bytes wraps.
    if constexpr (std::is_same_v<T, int32_t>) {
      store_converted<int64_t>(to, convert<int32_t>(v));
    } else {
      store_converted<Accumulator<T>>(to, v);
    }
  });
}

template <class T, class Masking>
[[gnu::flatten]] void store_values(const void* values, const void* mask, int64_t size,
                                   void* result) {
  using C = Compute<T>;
  using A = Accumulator<T>;
  for_each_vector<C>(size, [=](int64_t i, auto count) {
    const Vec<C> v = convert<C>(load<Vec<A, kLanes<C>>>(static_cast<const A*>(values) + i));
    write(static_cast<T*>(result) + i, Masking::apply(v, mask, i, count), count);
  });
}

}  // namespace

ScanStages sum_stages(const ScanProblem& problem) {
  return with_type(problem.x.dtype, [&]<class T>(T) {
    ScanStages stages = combining_stages<Sum<Accumulator<T>>>(problem);
    stages.load = with_masking<T>(problem, MaskPlace::kBeforeScan,
                                  []<class Masking>(Masking) { return &load_values<T, Masking>; });
    if constexpr (kFloating<T>) {
      stages.store = with_masking<T>(problem, MaskPlace::kAfterScan, []<class Masking>(Masking) {
        return &store_values<T, Masking>;
      });
    } else {
      stages.store = problem.result_dtype == Dtype::kInt32 ? store_values<int32_t, NoMask>
                                                           : store_values<int64_t, NoMask>;
    }
    return stages;
  });
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
