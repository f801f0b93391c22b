// Moves tensor elements between memory and the vectors that they are computed in.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/common/cpu/simd.h"
#include "ops/common/operand.h"

namespace hotops::ops::cpu::HOTOPS_ISA {

enum class Bool : uint8_t {};
enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class T>
constexpr bool kFloating =
    std::is_floating_point_v<T> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
using UnsignedFor = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

/// The lane that an element is computed in. Integers are unsigned there, so that they may wrap.
template <class T>
using Compute = std::conditional_t<kFloating<T>, std::conditional_t<sizeof(T) == 8, double, float>,
                                   UnsignedFor<T>>;

/// Calls `f` with a value of the type that stands for a floating-point `dtype`.
template <class F>
auto with_floating_type(Dtype dtype, F f) {
  if (dtype == Dtype::kHalf) return f(Half{});
  if (dtype == Dtype::kBFloat16) return f(BFloat16{});
  return dtype == Dtype::kFloat ? f(float{}) : f(double{});
}

/// The same for any `dtype`.
template <class F>
auto with_type(Dtype dtype, F f) {
  if (dtype == Dtype::kBool) return f(Bool{});
  if (dtype == Dtype::kUint8) return f(uint8_t{});
  if (dtype == Dtype::kInt32) return f(int32_t{});
  return dtype == Dtype::kInt64 ? f(int64_t{}) : with_floating_type(dtype, f);
}

/// Stands for the count of a vector that is full.
struct Full {};

/// Calls `body(index, count)` for each vector of `C` in an array. The count is `Full` for all but a
/// last, partial vector, which so gets the same arithmetic as the others.
template <class C, class Body>
void for_each_vector(int64_t size, Body body) {
  int64_t index = 0;
  for (; index + kLanes<C> <= size; index += kLanes<C>) body(index, Full{});
  if (index < size) body(index, size - index);
}

/// Reads into lanes of type `C`: the elements' own `Compute`, or any for bytes.
template <class C, class T>
Vec<C> read(const T* from, Full) {
  if constexpr (std::is_same_v<T, Half>) {
    return load_halves(from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bits_as<Vec<float>>(load_widened<uint32_t, uint16_t>(from) << 16);
  } else if constexpr (std::is_same_v<T, Bool>) {
    return load_widened<UnsignedFor<C>, uint8_t>(from) == 0 ? Vec<C>{} : splat(C{1});
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    using Signed = std::make_signed_t<UnsignedFor<C>>;
    return convert<C>(convert<Signed>(load_widened<UnsignedFor<C>, uint8_t>(from)));
  } else {
    return load<Vec<C>>(from);
  }
}

template <class C, class T>
Vec<C> read(const T* from, int64_t count) {
  T padded[kLanes<C>];
  load_first(padded, from, count);
  return read<C>(padded, Full{});
}

/// Rounds to nearest, and ties to even.
template <class T>
void write(T* to, Vec<Compute<T>> v, Full) {
  if constexpr (std::is_same_v<T, Half>) {
    store_halves(to, v);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = bits_as<Vec<uint32_t>>(v);
    const auto rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
    store(to, convert<uint16_t>(v != v ? splat(0x7fc0U) : rounded));
  } else {
    store(to, v);
  }
}

template <class T>
void write(T* to, Vec<Compute<T>> v, int64_t count) {
  T padded[kLanes<Compute<T>>];
  write(padded, v, Full{});
  store_first(to, padded, count);
}

}  // namespace hotops::ops::cpu::HOTOPS_ISA
