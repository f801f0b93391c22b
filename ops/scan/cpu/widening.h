// The loops of the lift and project stages, for policies that compute in 8-byte lanes alone.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "ops/common/cpu/elements.h"
#include "ops/scan/cpu/packs.h"
#include "ops/scan/cpu/stages.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

template <class T>
using Accumulator = std::conditional_t<kFloating<T>, double, uint64_t>;

template <class T>
const T* as(const void* array) {
  return static_cast<const T*>(array);
}

/// Calls `f` with a value of the type that stands for `dtype`, which is wider than a byte.
template <class F>
auto with_number_type(Dtype dtype, F f) {
  if (dtype == Dtype::kInt32) return f(int32_t{});
  return dtype == Dtype::kInt64 ? f(int64_t{}) : with_floating_type(dtype, f);
}

/// One pack's worth of a vector of elements. An int32 gets no sign, since it is cut back in the
/// end.
template <class T, int kPart>
Vec<Accumulator<T>> widen(Vec<Compute<T>> narrow) {
  const auto wide = convert<Accumulator<T>>(narrow);
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(wide, wide, (kPart * kPackValues + kLane)...);
  }(std::make_integer_sequence<int, kPackValues>{});
}

template <class T>
Vec<Compute<T>> narrow(Vec<Accumulator<T>> low, Vec<Accumulator<T>> high) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(convert<Compute<T>>(low), convert<Compute<T>>(high), kLane...);
  }(std::make_integer_sequence<int, 2 * kPackValues>{});
}

/// values[i] = f(arrays[i]...), a pack at a time. The arrays hold T or bytes.
template <class T, class Value, class F, class... Elements>
void lift_packs(int64_t size, Value* values, F f, const Elements*... arrays) {
  using C = Compute<T>;
  for_each_vector<C>(size, [=](int64_t i, auto count) {
    [&](auto... elements) {
      store_pack(values + i, f(widen<T, 0>(elements)...));
      if constexpr (sizeof(C) == 4)
        store_pack(values + i + kPackValues, f(widen<T, 1>(elements)...));
    }(read<C>(arrays + i, count)...);
  });
}

/// result[i] = f(i, arrays[i]...), likewise.
template <class T, class F, class... Elements>
void write_packs(Run run, void* result, F f, const Elements*... arrays) {
  using C = Compute<T>;
  const auto write_vector = [=](int64_t i, auto count) {
    [&](auto... elements) {
      const auto low = f(i, widen<T, 0>(elements)...);
      if constexpr (sizeof(C) == 4) {
        const auto high = f(i + kPackValues, widen<T, 1>(elements)...);
        write(static_cast<T*>(result) + i, narrow<T>(low, high), count);
      } else {
        write(static_cast<T*>(result) + i, low, count);
      }
    }(read<C>(arrays + i, count)...);
  };
  const int64_t whole = run.size & -kLanes<C>;
  for (int64_t done = 0; done < whole; done += kLanes<C>)
    write_vector(run.descending ? whole - kLanes<C> - done : done, Full{});
  if (whole < run.size) write_vector(whole, run.size - whole);
}

/// result[i] = f(values[i], arrays[i]...)
template <class T, class Value, class F, class... Elements>
void project_packs(int64_t size, void* result, F f, const Value* values,
                   const Elements*... arrays) {
  const auto at = [=](int64_t i, auto... elements) {
    return f(load_pack(values + i), elements...);
  };
  write_packs<T>({size}, result, at, arrays...);
}

/// result[i] = f(states[i], arrays[i]...), where `f` changes the state.
template <class T, class F, class... Elements>
void step_packs(Run run, void* result, F f, void* states, const Elements*... arrays) {
  const auto at = [=](int64_t i, auto... elements) {
    auto* place = static_cast<Accumulator<T>*>(states) + i;
    auto state = load_pack(place);
    const auto projected = f(state, elements...);
    store_pack(place, state);
    return projected;
  };
  write_packs<T>(run, result, at, arrays...);
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
