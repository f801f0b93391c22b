// Sums along a row, for the files that are compiled once per instruction set.
#pragma once

#include <utility>

#include "ops/common/cpu/elements.h"

namespace hotops::ops::norm::cpu::HOTOPS_ISA {

using namespace ops::cpu::HOTOPS_ISA;

using Floats = Vec<float>;

/// What a norm needs of a row: the sum of some terms, and the sum of their products with others.
struct RowSums {
  double terms = 0;
  double products = 0;
};

/// One vector of those terms, and of the others.
struct Factors {
  Floats terms;
  Floats others;
};

/// Sets the lanes past the end of a row to 0.
inline Floats within(Floats v, Full) { return v; }

inline Floats within(Floats v, int64_t count) {
  const auto lanes = []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Vec<int32_t>{kLane...};
  }(std::make_integer_sequence<int, kLanes<float>>{});
  return lanes < static_cast<int32_t>(count) ? v : Floats{};
}

/// The lower half of a vector plus its upper half.
template <class V>
auto fold(V v) {
  constexpr int kHalf = sizeof(V) / sizeof(LaneOf<V>) / 2;
  return [v]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(v, v, kLane...) +
           __builtin_shufflevector(v, v, (kHalf + kLane)...);
  }(std::make_integer_sequence<int, kHalf>{});
}

template <class V>
double sum_of_lanes(V v) {
  if constexpr (sizeof(V) == 2 * sizeof(double)) {
    return v[0] + v[1];
  } else {
    return sum_of_lanes(fold(v));
  }
}

/// `factors(index, count)` is called as the body of `for_each_vector` is.
///
/// Four chains of additions hide one another's latency. Each takes eight terms in float, and then
/// goes into a sum in double, so that the error does not grow with the width.
template <class GetFactors>
RowSums sum_row(int64_t width, GetFactors factors) {
  constexpr int64_t kStep = kLanes<float>;
  constexpr int kChains = 4;
  constexpr int64_t kBlock = 8 * kStep * kChains;
  Vec<double> all_terms{}, all_products{};
  for (int64_t i = 0; i < width;) {
    const int64_t end = width - i < kBlock ? width : i + kBlock;
    Floats terms[kChains]{}, products[kChains]{};
    const auto add = [&](int chain, auto count) {
      const Factors next = factors(i, count);
      terms[chain] += next.terms;
      products[chain] = multiply_add(next.terms, next.others, products[chain]);
      i += kStep;
    };
    while (i + kChains * kStep <= end) {
#pragma GCC unroll 4
      for (int chain = 0; chain < kChains; ++chain) add(chain, Full{});
    }
    while (i + kStep <= end) add(0, Full{});
    if (i < end) add(1, end - i);
    all_terms += convert<double>(fold((terms[0] + terms[1]) + (terms[2] + terms[3])));
    all_products +=
        convert<double>(fold((products[0] + products[1]) + (products[2] + products[3])));
  }
  return {sum_of_lanes(all_terms), sum_of_lanes(all_products)};
}

}  // namespace hotops::ops::norm::cpu::HOTOPS_ISA
