// Compiled once per instruction set. Each gate takes one exponential and one division an element.
#include "ops/gate/cpu/kernels.h"

#include "ops/common/cpu/elements.h"
#include "ops/common/cpu/exp.h"
#include "ops/common/cpu/upcoming.h"

namespace hotops::ops::gate::cpu::HOTOPS_ISA {
namespace {

using namespace ops::cpu::HOTOPS_ISA;
using ops::cpu::Upcoming;

template <class C>
class Swish {
 public:
  Swish(Vec<C> x, C beta)
      : x_(x),
        beta_(beta),
        exp_(exp<C>(x * -beta)),
        denominator_(multiply_add(exp_.fraction, exp_.power, splat(C{1}))) {}

  Vec<C> value() const { return x_ / denominator_; }

  /// s + beta * x * s * (1 - s), for the sigmoid s.
  Vec<C> slope() const {
    const Vec<C> sigmoid = 1 / denominator_;
    // exp * s is 1 - s without the cancellation. An infinite exp makes it NaN, where 1 is right.
    const Vec<C> product = exp_.fraction * exp_.power * sigmoid;
    const Vec<C> complement = product < 1 ? product : splat(C{1});
    return multiply_add(x_ * sigmoid * complement, splat(beta_), sigmoid);
  }

 private:
  Vec<C> x_;
  C beta_;
  Exp<C> exp_;
  Vec<C> denominator_;
};

template <class T, Gate kGate>
[[gnu::flatten]] void run(const Arrays& arrays, double beta) {
  using C = Compute<T>;
  // The arithmetic is too long for the processor to run far enough ahead by itself.
  constexpr int64_t kAhead = 2048 / sizeof(T);
  for_each_vector<C>(arrays.count, [arrays, beta = static_cast<C>(beta)](int64_t i, auto count) {
    const auto input = [&](int n) {
      Upcoming(arrays.inputs[n], sizeof(T)).prefetch(i + kAhead);
      return read<C>(static_cast<const T*>(arrays.inputs[n]) + i, count);
    };
    const auto result = [&](int n, Vec<C> v) {
      Upcoming(arrays.results[n], sizeof(T)).prefetch(i + kAhead);
      write(static_cast<T*>(arrays.results[n]) + i, v, count);
    };
    const Swish<C> swish(input(0), beta);
    if constexpr (kGate == Gate::kSwish) {
      result(0, swish.value());
    } else if constexpr (kGate == Gate::kSwishBackward) {
      result(0, swish.slope() * input(1));
    } else if constexpr (kGate == Gate::kSwiglu) {
      result(0, swish.value() * input(1));
    } else {
      const Vec<C> grad = input(2);
      result(0, swish.slope() * input(1) * grad);
      result(1, swish.value() * grad);
    }
  });
}

}  // namespace

Kernel* gate_kernel(Gate gate, Dtype dtype) {
  return with_floating_type(dtype, [gate]<class T>(T) -> Kernel* {
    if (gate == Gate::kSwish) return run<T, Gate::kSwish>;
    if (gate == Gate::kSwishBackward) return run<T, Gate::kSwishBackward>;
    return gate == Gate::kSwiglu ? run<T, Gate::kSwiglu> : run<T, Gate::kSwigluBackward>;
  });
}

}  // namespace hotops::ops::gate::cpu::HOTOPS_ISA
