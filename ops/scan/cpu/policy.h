// What the CPU's scan engine asks of a policy, which says what a scan computes. It is the GPU's
// (cuda/policy.cuh) with arrays and vectors in the place of elements. sum.cpp has one;
// cpp_tests/ops/scan/affine_maps.cpp has some that carry a pair.
#pragma once

#include <concepts>
#include <cstdint>

#include "ops/scan/cpu/stages.h"
#include "ops/scan/cpu/sweep.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

/// It may also have `start` and `kAhead`, as `Stages` describes them.
template <class P>
concept Policy = Operation<typename P::Op> &&
                 requires(Operands operands, Results results, int64_t count, void* values) {
                   requires P::kOperands <= kMaxOperands&& P::kResults <= kMaxResults;
                   requires(P::kLifted | P::kProjected) < 1U << P::kOperands;
                   { P::lift(operands, count, values) } -> std::same_as<void>;
                   { P::project(values, operands, count, results) } -> std::same_as<void>;
                 };

template <Operation Op>
void append_values(void* earlier, const void* later, int64_t count) {
  using Value = typename Op::Value;
  using Pack = typename Op::Pack;
  for (int64_t i = 0; i < count; i += kLanes<Value>) {
    Value* to = static_cast<Value*>(earlier) + i;
    store(to, Op::combine(load<Pack>(to), load<Pack>(static_cast<const Value*>(later) + i)));
  }
}

template <Policy P>
Stages stages_of(const Problem& problem) {
  using Op = typename P::Op;
  Stages stages{.value_size = sizeof(typename Op::Value),
                .operands = P::kOperands,
                .results = P::kResults,
                .lifted = P::kLifted,
                .projected = P::kProjected,
                .lift = P::lift,
                .sweep = choose_sweep<Op, P::kOperands + P::kResults>(problem),
                .project = P::project,
                .append = append_values<Op>};
  if constexpr (requires { P::kAhead; }) stages.ahead = P::kAhead;
  if constexpr (requires { &P::start; }) stages.start = P::start;
  return stages;
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
