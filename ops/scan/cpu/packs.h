// A value is what a scan carries from one element to the next: an 8-byte number or a pair of them.
// A pack is as many values as a vector has 8-byte lanes. In memory, the two numbers of a pair are
// neighbours; in a pack, each has a vector of its own.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "ops/common/cpu/simd.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

using namespace ops::cpu::HOTOPS_ISA;

constexpr int kPackValues = kLanes<uint64_t>;

template <class T>
struct Pair {
  T first;
  T second;
};

/// Lane i of the result is lane `source(i)` of the two vectors, one after the other.
template <class V, class Source>
V shuffle_lanes(V a, V b, Source) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
  }(std::make_integer_sequence<int, kPackValues>{});
}

template <class V, class Source>
Pair<V> shuffle_lanes(Pair<V> a, Pair<V> b, Source source) {
  return {shuffle_lanes(a.first, b.first, source), shuffle_lanes(a.second, b.second, source)};
}

template <class Mask, class V>
V select(Mask mask, V yes, V no) {
  return mask ? yes : no;
}

template <class Mask, class V>
Pair<V> select(Mask mask, Pair<V> yes, Pair<V> no) {
  return {mask ? yes.first : no.first, mask ? yes.second : no.second};
}

template <class Number>
  requires std::is_arithmetic_v<Number>
auto load_pack(const Number* from) {
  return load<Vec<Number>>(from);
}

template <class Number>
Pair<Vec<Number>> load_pack(const Pair<Number>* from) {
  const auto low = load<Vec<Number>>(from);
  const auto high = load<Vec<Number>>(from + kPackValues / 2);
  return {shuffle_lanes(low, high, [](int i) { return 2 * i; }),
          shuffle_lanes(low, high, [](int i) { return 2 * i + 1; })};
}

template <class Number, class V>
void store_pack(Number* to, V pack) {
  store(to, pack);
}

template <class Number, class V>
void store_pack(Pair<Number>* to, Pair<V> pack) {
  const auto low = [](int i) { return i % 2 * kPackValues + i / 2; };
  const auto high = [](int i) { return i % 2 * kPackValues + (i + kPackValues) / 2; };
  store(to, shuffle_lanes(pack.first, pack.second, low));
  store(to + kPackValues / 2, shuffle_lanes(pack.first, pack.second, high));
}

inline Vec<double> magnitude(Vec<double> v) {
  return bits_as<Vec<double>>(bits_as<Vec<uint64_t>>(v) & INT64_MAX);
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
