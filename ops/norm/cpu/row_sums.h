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

/// Partial sums of both kinds: those of the terms in the even lanes, and the products' in the odd.
using Partials = Vec<double>;

inline Partials partials_of(Floats terms, Floats products) {
  constexpr int kCount = kLanes<float>;
  const Floats both = [=]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(terms, products, (kLane % 2 ? kCount + kLane : kLane)...) +
           __builtin_shufflevector(terms, products,
                                   (kLane % 2 ? kCount + kLane - 1 : kLane + 1)...);
  }(std::make_integer_sequence<int, kCount>{});
  return convert<double>(fold(both));
}

template <class V>
RowSums totals_of(V partials) {
  if constexpr (sizeof(V) == sizeof(RowSums)) {
    return {partials[0], partials[1]};
  } else {
    return totals_of(fold(partials));
  }
}

/// `factors(index, count)` is called as the body of `for_each_vector` is.
///
/// A chain of additions takes eight vectors in float, and then goes into a sum in double, so that
/// the error does not grow with the width. Four chains side by side hide one another's latency.
template <class GetFactors>
RowSums sum_row(int64_t width, GetFactors factors) {
  constexpr int64_t kStep = kLanes<float>;
  constexpr int64_t kChain = 8 * kStep;
  struct Chain {
    Floats terms{};
    Floats products{};
  };
  const auto add = [&](Chain& chain, int64_t i, auto count) {
    const Factors next = factors(i, count);
    chain.terms += next.terms;
    chain.products = multiply_add(next.terms, next.others, chain.products);
  };

  Partials partials{};
  int64_t i = 0;
  while (width - i > kChain) {
    const int64_t end = width - i < 4 * kChain ? width : i + 4 * kChain;
    Chain a, b, c, d;
    for (; i + 4 * kStep <= end; i += 4 * kStep) {
      add(a, i, Full{});
      add(b, i + kStep, Full{});
      add(c, i + 2 * kStep, Full{});
      add(d, i + 3 * kStep, Full{});
    }
    partials += partials_of((a.terms + b.terms) + (c.terms + d.terms),
                            (a.products + b.products) + (c.products + d.products));
  }
  Chain last;
  for_each_vector<float>(width - i, [&](int64_t k, auto count) { add(last, i + k, count); });
  return totals_of(partials + partials_of(last.terms, last.products));
}

}  // namespace hotops::ops::norm::cpu::HOTOPS_ISA
