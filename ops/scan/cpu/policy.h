// What the CPU's scan engine asks of a policy, which says what a scan computes. It is the GPU's
// (cuda/policy.cuh) with arrays and vectors in the place of elements. The operators' policies are
// in sum.cpp and policies/.
#pragma once

#include <concepts>
#include <cstdint>

#include "ops/scan/cpu/stages.h"
#include "ops/scan/cpu/sweep.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

/// It may also have `start` and `kAhead`, as `Stages` describes them, and `kExclusive` if it
/// serves only problems that are exclusive, or only those that are not. One whose operation is
/// `Guarded` needs `step` and `first_states`. One that has `walk` says in `walks` when that pays.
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
  for (int64_t i = 0; i < count; i += kPackValues) {
    Value* to = static_cast<Value*>(earlier) + i;
    store_pack(to, Op::combine(load_pack(to), load_pack(static_cast<const Value*>(later) + i)));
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
                .whole_lines = Guarded<Op>,
                .lift = P::lift,
                .project = P::project,
                .append = append_values<Op>};
  constexpr int kArrays = P::kOperands + P::kResults;
  if constexpr (requires { P::kExclusive; }) {
    stages.sweep = choose_sweep<Op, kArrays, P::kExclusive>(problem);
  } else {
    stages.sweep = problem.exclusive ? choose_sweep<Op, kArrays, true>(problem)
                                     : choose_sweep<Op, kArrays, false>(problem);
  }
  if constexpr (requires { P::kAhead; }) stages.ahead = P::kAhead;
  if constexpr (requires { &P::start; }) stages.start = P::start;
  if constexpr (Guarded<Op>) {
    stages.step = P::step;
    stages.first_states = P::first_states;
  }
  if constexpr (requires { P::walks(problem); }) {
    if (problem.inner == 1 && P::walks(problem)) stages.walk = P::walk;
  }
  return stages;
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
